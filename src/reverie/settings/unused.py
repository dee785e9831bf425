"""Finds the settings that would do nothing in a run."""

import fnmatch
from collections.abc import Iterator
from operator import attrgetter

from reverie.agents.kinds import KINDS
from reverie.config.layers import settings_of
from reverie.envs.config import PIXEL_KEYS, AtariConfig, EnvConfig
from reverie.envs.names.resolving import ResolvedEnv
from reverie.errors import InputError, nearest, warn
from reverie.settings.config import RunConfig


def refuse_unused(config: RunConfig, resolved: ResolvedEnv) -> None:
    """Those that belong to another kind of environment or agent."""
    env, kind = config.env, config.agent.kind
    if config.atari != AtariConfig() and resolved.family != "atari":
        raise InputError(
            f"The [atari] settings do nothing for {resolved.id or 'this environment'}. "
            "Leave them out, or give an Atari id such as ALE/Pong-v5."
        )
    for key in () if env.pixels else PIXEL_KEYS:
        if getattr(env, key) != getattr(EnvConfig(), key):
            raise InputError(f"env.{key} is for rendered frames, and env.pixels is off. Add --env.pixels true.")
    for name, other in KINDS.items() if kind in KINDS else ():
        for section in set(other.sections) - set(KINDS[kind].sections):
            if getattr(config, section) != getattr(RunConfig(), section):
                raise InputError(
                    f"The [{section}] settings do nothing for the {kind} agent. "
                    f"Leave them out, or train a {name} preset."
                )


def warn_of_unused(config: RunConfig, of_preset: RunConfig) -> None:
    """The user's own changes that another setting turns off. An ablation may well make them, so the run goes on."""
    changed = [key for key in settings_of(RunConfig) if attrgetter(key)(config) != attrgetter(key)(of_preset)]
    for name in (name for name, kwargs in config.eval.variants.items() if kwargs is False):
        if name not in of_preset.eval.variants:
            warn(f"The preset has no variant '{name}' to drop.{nearest(name, of_preset.eval.variants)}")
    for patterns, is_used, needed in _needs(config) if config.agent.kind in KINDS else ():
        keys = [key for key in changed if any(fnmatch.fnmatch(key, pattern) for pattern in patterns.split())]
        if keys and not is_used:
            warn(f"{', '.join(keys)} will do nothing without {needed}.")
            changed = [key for key in changed if key not in keys]


def _needs(config: RunConfig) -> Iterator[tuple[str, bool, str]]:
    agent, net, muesli, model = config.agent, config.net, config.muesli, config.dyna.model
    of_values = (
        "agent.epsilon agent.eval_noise agent.loss agent.kappa agent.random_warmup agent.target_period "
        "agent.support agent.squash agent.kl_priority agent.*quantiles agent.cosines agent.munchausen_* "
        "agent.diffusion agent.backward_rest ensemble.* net.noise* net.shared_streams "
        "replay.*priority* replay.importance_* replay.stratified"
    )
    yield of_values, agent.kind != "muesli", "an agent that learns action values, which Muesli is not"
    yield "agent.loss", agent.distribution == "scalar", "agent.distribution scalar"
    is_huber = agent.distribution in ("qr", "iqn") or (agent.distribution, agent.loss) == ("scalar", "huber")
    yield "agent.kappa", is_huber, "agent.distribution qr or iqn, or scalar with agent.loss huber"
    has_atoms = agent.distribution in ("c51", "two-hot") or agent.kind == "muesli"
    yield "agent.atoms agent.support", has_atoms, "agent.distribution c51 or two-hot"
    yield "agent.kl_priority", agent.distribution == "c51", "agent.distribution c51"
    yield "agent.quantiles", agent.distribution in ("qr", "iqn"), "agent.distribution qr or iqn"
    yield "agent.*_quantiles agent.cosines", agent.distribution == "iqn", "agent.distribution iqn"
    yield "agent.policy_quantiles agent.eval_quantiles", not agent.unbiased_mean, "agent.unbiased_mean false"
    yield "agent.munchausen_*", agent.munchausen, "agent.munchausen"
    yield "agent.diffusion agent.backward_rest", agent.backward, "agent.backward"
    yield "agent.target_period", agent.target_rate is None, "agent.target_rate none"
    yield "agent.eval_noise net.noise*", net.noisy, "net.noisy"
    yield "net.shared_streams", net.dueling, "net.dueling"
    yield "net.set_* net.*extractor", net.torso == "set" or ":" in net.torso, "net.torso set"
    yield "replay.*priority* replay.importance_* replay.stratified", config.replay.prioritized, "replay.prioritized"
    yield "muesli.horizon", muesli.returns == "monte-carlo", "muesli.returns monte-carlo"
    yield "muesli.retrace_lambda", muesli.returns == "retrace", "muesli.returns retrace"
    yield "muesli.head_layers muesli.last_layer muesli.projections", muesli.model == "lstm", "muesli.model lstm"
    of_sets = "dyna.bottleneck dyna.attention dyna.layers dyna.projection_*"
    yield of_sets, net.torso == "set" and model in ("auto", "set"), "both net.torso set and dyna.model set"
    yield "dyna.attention", config.dyna.bottleneck is not None, "a dyna.bottleneck"
    of_models = "categories residual sample depth width reward_atoms reward_squash model_every rate_scale max_value"
    yield " ".join(f"dyna.{name}" for name in of_models.split()), model != "exact", "a learned dyna.model"
