"""The plan of a fit; and the log as its run folder keeps it, for a resume and for the runs that start from it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reverie.config.layers import Layer, overridden, read_layers, stack
from reverie.data.episodes import LoggedEpisodes, episodes_of
from reverie.data.sources import read_log
from reverie.data.spaces import declared_spaces, seen_in, with_labels
from reverie.envs.names.resolving import Factory
from reverie.envs.source import EnvSource
from reverie.errors import InputError
from reverie.presets import load_preset
from reverie.settings.config import RunConfig
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import SavedPolicy
from reverie.settings.without_env import config_for_spaces
from reverie.spaces.data import Log, Observation
from reverie.spaces.observations import Spaces
from reverie.spaces.summary import reading_lines
from reverie.storage.archive import Archive, Damaged, read_archive, write_archive
from reverie.storage.arrays import named, within
from reverie.storage.folder import RunFolder

# A step of a fit is one update, and an environment serves only to evaluate.
FIXED = {"train.every": 1, "train.updates": 1, "train.warmup": 0}
FIXED |= {"env.num_envs": 1, "env.native": False, "env.asynchronous": False}


class LogPlan(NamedTuple):
    """Whoever holds one closes its source."""

    preset: str
    config: RunConfig
    spaces: Spaces
    source: EnvSource | None
    first_policy: SavedPolicy | None
    episodes: LoggedEpisodes
    reading: Sequence[str] = ()  # how the log was read: a title, and then its lines


def plan_for_log(preset_name: str, data: Any, env: str | Factory | None, layers: Sequence[Layer]) -> LogPlan:
    given = read_layers(RunConfig, layers)
    if changed := [key for key, value in FIXED.items() if given.get(key, value) != value]:
        raise InputError(f"{changed[0]} is about collecting steps, and a fit collects none. Leave it out.")
    asked = overridden(stack(RunConfig, load_preset(preset_name, layers).layers(traits=["logged"])), given)
    if asked.agent.kind != "value" or asked.net.memory:
        raise InputError("A log is learned by the value agent, without memory. Use the preset cql, bcq or bc.")
    raw, layers, source = read_log(data, asked.data), [*layers, Layer("fit", FIXED)], None
    if env is None:
        declared = declared_spaces(raw)
        seen, mask = seen_in(raw, declared[0]), None if raw.mask is None else raw.mask[0]
        preset, config, spaces, first = config_for_spaces(
            preset_name, layers, *declared, mask is not None, (seen, mask)
        )
        spaces = spaces if first else with_labels(spaces, raw)
    else:
        plan = make_plan(preset_name, env, layers, is_fit=True)
        preset, config, source, first, spaces = (
            plan.preset,
            plan.config,
            plan.source,
            plan.first_policy,
            plan.source.spaces,
        )
        spaces = spaces if spaces.parts[0].path else dataclasses.replace(spaces, columns=raw.columns)
    try:
        if raw.mask is not None and not spaces.actions.masked:
            raise InputError(f"{raw.name} has masks, and the environment has none. Leave them out with --data.ignore.")
        if first and first.spaces.columns and raw.columns != first.spaces.columns:
            raise InputError(
                f"The run of train.init_from has the columns {', '.join(first.spaces.columns):.300}. Give those."
            )
        episodes = episodes_of(raw, spaces, config.data)
        if config.env.frame_stack > 1 and not episodes.is_ordered:
            raise InputError(f"env.frame_stack needs each step's past, and {raw.name} is in no order. Leave it out.")
    except BaseException:
        if source:
            source.close()
        raise
    *parts, actions, masks = reading_lines(spaces)
    lines = [*raw.reading, *(() if raw.columns and not env else parts), actions, *([masks] * (raw.mask is None))]
    return LogPlan(preset, config, spaces, source, first, episodes, [f"{raw.name} is read as:", *lines, str(episodes)])


def save_episodes(folder: RunFolder, episodes: LoggedEpisodes, spaces: Spaces) -> None:
    header = {"rows": len(episodes.log.reward), "spaces": dataclasses.asdict(spaces)}
    folder.write(folder.log, lambda partial: write_archive(partial, Archive(named(episodes), header)))


def load_episodes(folder: RunFolder) -> tuple[LoggedEpisodes, Spaces]:
    try:
        arrays, header = read_archive(folder.log)
    except Damaged as error:
        raise InputError(f"{folder.log} is missing or damaged ({error}). Restore it, or fit again.") from None
    own, log = within("log/frames", arrays), within("log", arrays)
    images = tuple(own[f"images/{index}"] for index in range(len(within("images", own))))
    frames = Observation(own.get("vector"), own.get("codes"), images, own.get("mask"), own["age"])
    rest = (arrays[name] for name in LoggedEpisodes._fields[1:])
    episodes = LoggedEpisodes(Log(frames, *(log[name] for name in Log._fields[1:])), *rest)
    return episodes, Spaces.from_json(header["spaces"])


def demonstrations(config: RunConfig, spaces: Spaces) -> Log:
    """All steps of the log of `train.init_from`, with a mask if `spaces` has one."""
    log, rows = load_episodes(RunFolder(config.train.init_from))[0].log, config.data.rows
    if len(log.reward) != rows:
        raise InputError(
            f"{config.train.init_from} now holds another log than when this run was planned. Start a new run."
        )
    mask = np.ones((rows, spaces.actions.width), bool) if log.frames.mask is None else log.frames.mask
    frames = log.frames._replace(mask=mask if spaces.actions.masked else None)
    return log._replace(frames=frames, steps=np.resize(np.flatnonzero(log.is_step), rows).astype(np.int32))
