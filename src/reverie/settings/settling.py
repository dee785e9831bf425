"""The steps to a new run's config that are the same with an environment and without one."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from reverie import plugins
from reverie.agents.kinds import KINDS
from reverie.config.layers import Values, flat, pin_schedules, replace, value_of
from reverie.envs.config import EnvConfig
from reverie.errors import InputError, warn
from reverie.settings.config import MAX_STEPS, RunConfig
from reverie.settings.provenance import CODE_KEYS
from reverie.settings.unused import refuse_for_other_agents, warn_of_unused
from reverie.storage.folder import RunFolder

if TYPE_CHECKING:
    from reverie.settings.policy_file import SavedPolicy
    from reverie.spaces.observations import Spaces

SHORT_RUN, LONG_RUN = 10_000, 200_000  # steps
_OF_A_FIT = (
    *("net.", "ensemble.heads", "ensemble.shared_torso", "ensemble.prior_scale"),
    *("env.frame_stack", "env.stack_padding"),
    *("agent.distribution", "agent.atoms", "agent.quantiles", "agent.support", "agent.squash", "agent.unbiased_mean"),
    *("agent.gamma", "agent.rewards", "agent.normalise_observations", "agent.behaviour_threshold"),
)


def read_first_policy(init_from: str) -> "SavedPolicy | None":
    """The policy that `train.init_from` names, if it names one."""
    if not init_from:
        return None
    from reverie.settings.policy_file import read_policy  # JAX is slow to import

    return read_policy(init_from)


def reading_of(first: "SavedPolicy | None") -> "Spaces | None":
    """First weights fit only the reading of the run that they come from. Its mask is no part of them."""
    if first is None:
        return None
    unmasked = dataclasses.replace(first.spaces.actions, masked=False, mask_search="all")
    return dataclasses.replace(first.spaces, actions=unmasked)


def suited_to(first: "SavedPolicy | None", config: RunConfig) -> RunConfig:
    """With the settings that decide what the first weights' outputs mean. A fit passes on its whole network."""
    if first is None:
        return config
    passed_on = _OF_A_FIT if first.config.data.fitted and config.agent.kind == "value" else ("agent.unbiased_mean",)
    return replace(config, {key: value_of(first.config, key) for key in flat(config) if key.startswith(passed_on)})


def about_logs(first: "SavedPolicy | None", given: Values, is_fit: bool) -> Values:
    """Whether the run is a fit; and if it starts from one, how many rows of log it keeps."""
    rows = 0
    if first and first.config.data.fitted and not is_fit and given.get("data.keep", RunConfig().data.keep):
        from reverie.storage.archive import Damaged, read_header

        try:
            rows = read_header(RunFolder(given["train.init_from"]).log)["rows"]
        except Damaged:
            raise InputError(
                f"{given['train.init_from']} lacks the log that it was fitted to. Give the fit's whole folder, or "
                "start without the log, with --data.keep 0."
            ) from None
    return {"data.fitted": is_fit, "data.rows": rows}


def family_of(spaces: "Spaces") -> str:
    return "image" if spaces.images else "vector"


def traits_of(spaces: "Spaces", config: RunConfig, first: "SavedPolicy | None") -> list[str]:
    """The further tables of a preset that apply."""
    traits = {
        "categorical": not (spaces.vector_size or spaces.images),
        "short": config.train.steps <= SHORT_RUN and not spaces.images,
        "long": config.train.steps >= LONG_RUN and spaces.vector_size > 0 and not spaces.images,
        "factored": spaces.actions.factored,
        "logged": config.data.fitted,
        "from_log": first is not None and first.config.data.fitted and not config.data.fitted,
        "candidates": spaces.candidates is not None,
        "memory": config.net.memory > 0,
        "cvar": config.agent.cvar < 1,
    }
    return [name for name, applies in traits.items() if applies]


def within_reach(config: RunConfig) -> EnvConfig:
    """The `[env]` settings, in which `auto` asks for nothing that the agent cannot do."""
    agent, env = config.agent, config.env
    can = {
        "candidates": agent.kind == "value" and config.net.torso == "auto" and not config.net.memory,
        "factored": agent.kind == "value" and not (agent.munchausen or agent.backward or env.action_plane),
    }
    if env.candidates == "on" and not can["candidates"]:
        raise InputError(
            "env.candidates = on needs the value agent, with a network that is made for it. Use a preset such as "
            "dqn or rainbow, without net.torso and net.memory."
        )
    return replace(config, {f"env.{key}": "off" for key in can if not can[key] and getattr(env, key) == "auto"}).env


def require_structure(config: RunConfig, spaces: "Spaces") -> None:
    """The reading of `train.init_from` stands, so a setting that asks for another would do nothing."""
    from reverie.spaces.structure import structure_settings  # Gymnasium is slow to import

    env = within_reach(config)
    for key, used in structure_settings(spaces).items():
        asked = getattr(env, key)
        if key == "action_bins" and used is None and asked:
            warn("env.action_bins will do nothing, since no action is continuous.")
        elif asked not in ("auto", None, used):
            raise InputError(
                f"The run of train.init_from has env.{key} = {used}, and these settings need {asked}. "
                "Use the settings of that run."
            )


def settled(config: RunConfig, of_preset: RunConfig) -> RunConfig:
    """Checked, and with nothing left that depends on the directory or the run's length, so that it repeats the run."""
    if config.agent.kind not in KINDS and ":" not in config.agent.kind:
        raise InputError(
            f"agent.kind = '{config.agent.kind}' is unknown. Use {', '.join(KINDS)}, or file.py:Class for your own."
        )
    if not config.net.hidden:
        raise InputError("net.hidden is empty, but the head needs a hidden layer. Give at least one width.")
    refuse_for_other_agents(config)
    check_length(config)
    steps, init_from = config.train.steps, config.train.init_from
    plain = {key: plugins.anchored(value_of(config, key)) for key in CODE_KEYS}
    plain["train.init_from"] = init_from and str(Path(init_from).expanduser().resolve())
    if ":" not in config.optimiser.kind:  # like any other choice, it may be written RMSProp
        plain["optimiser.kind"] = config.optimiser.kind.lower()
    config = pin_schedules(replace(config, plain), steps)
    warn_of_unused(config, pin_schedules(of_preset, steps))
    return config


def check_length(config: RunConfig) -> None:
    steps, updates = config.train.steps, config.train.updates
    if steps * updates > MAX_STEPS:
        raise InputError(
            f"train.steps = {steps:,} times train.updates = {updates:,} is more than {MAX_STEPS:,}, "
            "which is as far as a run can count. Lower one of them."
        )
