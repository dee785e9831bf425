"""Finds the settings that would do nothing in a run, from the needs that each declares."""

from reverie.agents.kinds import KINDS
from reverie.config.fields import Need
from reverie.config.layers import differences, settings_of, value_of
from reverie.envs.config import PIXELS, AtariConfig
from reverie.envs.names.resolving import ResolvedEnv
from reverie.errors import InputError, nearest, warn
from reverie.settings.config import RunConfig


def keys_needing(need: Need) -> list[str]:
    return [key for key, field in settings_of(RunConfig).items() if need in field.metadata["needs"]]


def refuse_for_other_envs(config: RunConfig, resolved: ResolvedEnv) -> None:
    if config.atari != AtariConfig() and resolved.family != "atari":
        raise InputError(
            f"The [atari] settings do nothing for {resolved.id or 'this environment'}. "
            "Leave them out, or give an Atari id such as ALE/Pong-v5."
        )
    for key in () if config.env.pixels else keys_needing(PIXELS):
        if value_of(config, key) != value_of(RunConfig(), key):
            raise InputError(f"{key} is for rendered frames, and env.pixels is off. Add --env.pixels true.")


def refuse_for_other_agents(config: RunConfig) -> None:
    kind = config.agent.kind
    for name, other in KINDS.items() if kind in KINDS else ():
        for section in set(other.sections) - set(KINDS[kind].sections):
            if getattr(config, section) != getattr(RunConfig(), section):
                raise InputError(
                    f"The [{section}] settings do nothing for the {kind} agent. "
                    f"Leave them out, or train a {name} preset."
                )


def warn_of_unused(config: RunConfig, of_preset: RunConfig) -> None:
    """The user's own changes that another setting turns off. An ablation may well make them, so the run goes on."""
    for name, kwargs in config.eval.variants.items():
        if kwargs is False and name not in of_preset.eval.variants:
            warn(f"The preset has no variant '{name}' to drop.{nearest(name, of_preset.eval.variants)}")
    if config.agent.kind not in KINDS:  # a user's agent may read any setting
        return
    fields = settings_of(RunConfig)
    lacking: dict[str, list[str]] = {}
    for key in differences(of_preset, config):
        if unmet := [need for need in fields[key].metadata["needs"] if not need.is_met(config)]:
            lacking.setdefault(unmet[0].words, []).append(key)
    for needed, keys in lacking.items():
        warn(f"{', '.join(keys)} will do nothing without {needed}.")
