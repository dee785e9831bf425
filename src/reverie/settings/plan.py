"""Resolves a preset, an environment and the user's layers into everything that a run needs."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie import plugins
from reverie.agents.kinds import KINDS
from reverie.compiler import runtime
from reverie.config.layers import Layer, pin_schedules, replace, stack
from reverie.envs.config import PIXEL_KEYS
from reverie.envs.hosted import atari
from reverie.envs.names.resolving import Factory, ResolvedEnv, resolve_env
from reverie.errors import InputError
from reverie.presets import load_preset
from reverie.settings.config import RunConfig
from reverie.settings.unused import refuse_unused, warn_of_unused

if TYPE_CHECKING:
    from reverie.envs.source import EnvSource
    from reverie.settings.policy_file import SavedPolicy
    from reverie.spaces.observations import Spaces


@dataclass(frozen=True)
class Plan:
    """Whoever holds a plan closes its source."""

    preset: str
    config: RunConfig
    source: "EnvSource"

    def require_spaces(self, trained: "Spaces", run: object) -> None:
        if trained != self.source.spaces:
            raise InputError(f"The environment's spaces differ from those that {run} was trained on. Use the same one.")


def make_plan(preset_name: str, env: str | Factory, layers: Sequence[Layer]) -> Plan:
    preset = load_preset(preset_name, layers)
    # The environment decides which of the preset's layers apply, so its own settings are resolved first.
    resolved, layers = _resolved(env, layers)
    family: str = resolved.family
    family = "pixels" if stack(RunConfig, [*preset.layers(family), *layers]).env.pixels else family
    early = located(stack(RunConfig, [*preset.layers(family), *layers]), resolved)
    source = open_source(early, resolved)
    try:
        family = family or ("image" if source.spaces.images else "vector")
        of_preset = preset.layers(family, source.tuning_id)
        if first := _first_policy(early):  # this setting decides what its outputs mean
            of_preset.append(Layer("--init-from", {"agent.unbiased_mean": first.config.agent.unbiased_mean}))
        config = stack(RunConfig, [*of_preset, *layers])
        form = dataclasses.replace(
            early.env, **{key: getattr(config.env, key) for key in ("kwargs", "frame_skip", *PIXEL_KEYS)}
        )
        if form != early.env:  # the preset is tuned for one form of this environment
            source.close()
            source = open_source(dataclasses.replace(early, env=form), resolved)
        plan = Plan(preset.name, _settled(config, source), source)
        warn_of_unused(*(pin_schedules(own, plan.config.train.steps) for own in (config, stack(RunConfig, of_preset))))
        return plan
    except BaseException:
        source.close()
        raise


def reopen(preset: str, config: RunConfig, env: str | Factory | None, stored: "Spaces | None" = None) -> Plan:
    """The plan of a stored run, on its recorded environment or on `env`. `stored` is how the run read it."""
    if env is None and not config.env.id:
        raise InputError(
            "This run could not record how to import its environment. Give it again: in Python with "
            "reverie.resume(folder, env=...), or here with --env path/to/file.py:factory."
        )
    resolved = resolve_env(config.env.id if env is None else env, config.env.search_path)
    found = located(config, resolved)
    # An id is worth recording for next time. A factory may be a lambda, and would only erase the old one.
    return Plan(preset, found if isinstance(env, str) else config, open_source(found, resolved, stored))


def open_env(env: str | Factory, layers: Sequence[Layer]) -> "EnvSource":
    """The environment as `layers` alone set it, with no preset. The caller closes it."""
    resolved, layers = _resolved(env, layers)
    config = located(stack(RunConfig, layers), resolved)
    refuse_unused(config, resolved)
    return open_source(config, resolved)


def _resolved(env: str | Factory, layers: Sequence[Layer]) -> tuple[ResolvedEnv, list[Layer]]:
    resolved = resolve_env(env, stack(RunConfig, layers).env.search_path)
    return resolved, [Layer(f"the id {resolved.id}", resolved.settings), *layers]


def located(config: RunConfig, resolved: ResolvedEnv) -> RunConfig:
    return replace(config, {"env.id": resolved.id, "env.search_path": resolved.search_path})


def open_source(config: RunConfig, resolved: ResolvedEnv, stored: "Spaces | None" = None) -> "EnvSource":
    runtime.configure()
    # Imported late, so that a mistyped setting is reported before JAX loads.
    from reverie.envs.source import EnvSource

    if stored is None and (first := _first_policy(config)):
        # First weights fit only the reading of the run that they come from. Its mask is no part of them.
        unmasked = dataclasses.replace(first.spaces.actions, masked=False, mask_search="all")
        stored = dataclasses.replace(first.spaces, actions=unmasked)
    return EnvSource(config.env, resolved, config.log.info_keys, config.atari, stored)


def _first_policy(config: RunConfig) -> "SavedPolicy | None":
    from reverie.settings.policy_file import read_policy

    with contextlib.suppress(InputError):  # reported when the weights are read
        return read_policy(config.train.init_from) if config.train.init_from else None
    return None


def _settled(config: RunConfig, source: "EnvSource") -> RunConfig:
    """Replaces all that depends on the directory or the machine, so that the config repeats the run."""
    train, steps = config.train, config.whole_cycles(config.train.steps)
    if config.agent.kind not in KINDS and ":" not in config.agent.kind:
        raise InputError(
            f"agent.kind = '{config.agent.kind}' is unknown. Use {', '.join(KINDS)}, or file.py:Class for your own."
        )
    settled: dict[str, Any] = {
        "env.id": source.config.id,
        "env.search_path": source.config.search_path,
        "env.native": config.env.native and source.native is not None and not config.env.subprocess,
        "env.streams": None,
        "agent.kind": plugins.anchored(config.agent.kind),
        "net.torso": plugins.anchored(config.net.torso),
        "train.steps": steps,
        "train.init_from": train.init_from and str(Path(train.init_from).expanduser().resolve()),
        "train.threads": min(train.threads or runtime.usable_cores(), train.seeds),
    }
    if source.resolved.family == "atari" and (spec := source.resolved.spec):
        settled["atari.sticky"], settled["atari.noops"] = atari.settled(config.atari, spec)
    refuse_unused(config, source.resolved)
    _check_variants(config)
    if not config.net.hidden:
        raise InputError("net.hidden is empty, but the head needs a hidden layer. Give at least one width.")
    return pin_schedules(replace(config, settled), steps)


def _check_variants(config: RunConfig) -> None:
    for name, kwargs in config.eval.variants.items():
        if not (kwargs is False or isinstance(kwargs, dict)):
            raise InputError(
                f"eval.variants.{name} = {kwargs!r} is not a table. Give the keyword arguments that differ, "
                f"as in --eval.variants '{name}={{size = 20}}'."
            )
