"""Resolves a preset, an environment and the user's layers into everything that a run needs."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie import plugins
from reverie.config.layers import Layer, pin_schedules, replace, stack
from reverie.envs import atari
from reverie.envs.config import AtariConfig
from reverie.envs.games import atari_spec, game_family
from reverie.envs.making import Factory, with_identity
from reverie.errors import InputError
from reverie.presets import load_preset
from reverie.training import runtime
from reverie.training.config import RunConfig

if TYPE_CHECKING:
    from reverie.envs.source import EnvSource


@dataclass(frozen=True)
class Plan:
    """Whoever holds a plan closes its source."""

    preset: str
    config: RunConfig
    source: "EnvSource"


def make_plan(preset_name: str, env: str | Factory, layers: Sequence[Layer]) -> Plan:
    preset = load_preset(preset_name)
    # The environment decides which of the preset's layers apply, so its own settings are resolved first.
    game = game_family(env) if isinstance(env, str) else ""
    family = "pixels" if stack(RunConfig, [*preset.layers(game), *layers]).env.pixels else game
    early = stack(RunConfig, [*preset.layers(family), *layers])
    early = dataclasses.replace(early, env=with_identity(early.env, env))
    source = open_source(early, None if isinstance(env, str) else env)
    try:
        family = family or ("image" if source.spaces.images else "vector")
        config = stack(RunConfig, [*preset.layers(family, source.registered_id), *layers])
        return Plan(preset.name, _settled(config, source), source)
    except BaseException:
        source.close()
        raise


def open_source(config: RunConfig, factory: Factory | None) -> "EnvSource":
    runtime.configure()
    # Imported late, so that a mistyped setting is reported before JAX loads.
    from reverie.envs.source import EnvSource

    return EnvSource(config.env, factory, config.log.info_keys, config.atari)


def _settled(config: RunConfig, source: "EnvSource") -> RunConfig:
    """Replaces all that depends on the directory or the machine, so that the config repeats the run."""
    train, steps = config.train, config.whole_cycles(config.train.steps)
    if config.agent.kind not in ("value", "muesli") and ":" not in config.agent.kind:
        raise InputError(
            f"agent.kind = '{config.agent.kind}' is unknown. Use value, muesli, or file.py:Class for your own."
        )
    settled: dict[str, Any] = {
        "env.id": source.config.id,
        "env.search_path": source.config.search_path,
        "env.native": config.env.native and source.native is not None and not config.env.subprocess,
        "agent.kind": plugins.anchored(config.agent.kind),
        "net.torso": plugins.anchored(config.net.torso),
        "train.steps": steps,
        "train.init_from": train.init_from and str(Path(train.init_from).expanduser().resolve()),
        "train.threads": min(train.threads or _cores(), train.seeds),
    }
    if spec := atari_spec(source.config.id):
        settled["atari.sticky"], settled["atari.noops"] = atari.settled(config.atari, spec)
    elif config.atari != AtariConfig():
        raise InputError(
            f"The [atari] settings do nothing for {source.config.id or 'this environment'}. "
            "Leave them out, or give an Atari id such as ALE/Pong-v5."
        )
    if config.env.action_plane and not config.env.pixels:
        raise InputError("env.action_plane joins rendered frames, and env.pixels is off. Add --env.pixels true.")
    if not config.net.hidden:
        raise InputError("net.hidden is empty, but the head needs a hidden layer. Give at least one width.")
    return pin_schedules(replace(config, settled), steps)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
