"""The spaces that a log implies, and its rows in the terms of given spaces."""

import dataclasses
import math
import re
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple
from jaxtyping import Bool, Int

from reverie.data.raw import Choices, RawLog
from reverie.data.roles import plain
from reverie.errors import InputError
from reverie.spaces.actions import Actions
from reverie.spaces.declared import leaves
from reverie.spaces.describe import Seen
from reverie.spaces.observations import Spaces, entry_at

MAX_LABELS = 4096
MAX_FRACTIONS = 64  # with more values than this, actions that are not whole numbers are taken to be continuous
SEEN_ROWS = 256


def declared_spaces(log: RawLog) -> tuple[Space[Any], Space[Any]]:
    if log.spaces is not None:
        return log.spaces
    sizes = [len(own) for own in action_labels(log)]
    return _space_of(log.observation), Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)


def seen_in(log: RawLog, space: Space[Any]) -> Seen:
    rows = np.linspace(0, len(log.reward) - 1, min(SEEN_ROWS, len(log.reward))).astype(int)
    return {path: list(np.asarray(entry_at(log.observation, path))[rows]) for path, _ in leaves(space)}


def action_labels(log: RawLog) -> list[tuple[Any, ...]]:
    """Those that were logged; or, if a mask has flags for more, those that it names or counts."""
    for own in log.action:
        if len(own.labels) > (MAX_FRACTIONS if isinstance(own.labels[0], float) else MAX_LABELS):
            raise InputError(
                f"{own.name} has {len(own.labels):,} different values in {log.name}, and reverie chooses among "
                "discrete actions. Round them to a few levels."
            )
    labels = [own.labels for own in log.action]
    if log.mask is None or len(labels) > 1:
        return labels
    written = [re.sub(r"(?i)^(action[ _-]?)?masks?[ _\[.-]?|\]$", "", name) for name in log.mask_columns]
    by_name = {plain(str(label)): label for label in labels[0]}
    if by_name.keys() <= set(map(plain, written)):  # in the order of the mask's columns
        is_numbered = isinstance(labels[0][0], int) and all(own.isdigit() for own in written)
        return [tuple(by_name.get(plain(own), int(own) if is_numbered else own) for own in written)]
    if set(labels[0]) <= set(range(log.mask.shape[1])):
        return [tuple(range(log.mask.shape[1]))]
    raise InputError(
        f"{log.name} has {log.mask.shape[1]} mask column(s), which do not match its actions {labels[0]!r:.100}. Give "
        "one for each action, named like mask_ACTION; or leave them out with --data.ignore."
    )


def with_labels(spaces: Spaces, log: RawLog) -> Spaces:
    """So that a policy takes the observation's columns by name, and gives actions back as they were written."""
    if log.spaces is not None:
        return spaces
    labels, actions = action_labels(log), spaces.actions
    if all(isinstance(own[0], int) and own == tuple(range(own[0], own[0] + len(own))) for own in labels):
        actions = dataclasses.replace(actions, starts=tuple(own[0] for own in labels))
    else:
        actions = dataclasses.replace(actions, labels=tuple(labels))
    return dataclasses.replace(spaces, actions=actions, columns=log.columns)


def digits_of(log: RawLog, actions: Actions) -> Int[np.ndarray, "rows factors"]:
    if len(log.action) != len(actions.sizes):
        raise InputError(
            f"{log.name} has {len(log.action)} action column(s), and the action has {len(actions.sizes)} factor(s). "
            "Name one for each with --data.action."
        )
    return np.stack([_digits(log, own, actions, factor)[own.chosen] for factor, own in enumerate(log.action)], axis=1)


def masks_of(log: RawLog, flags: Bool[np.ndarray, "rows flags"], actions: Actions) -> Bool[np.ndarray, "rows width"]:
    if not actions.layouts(flags.shape[1:]):
        raise InputError(
            f"{log.name} has masks of {flags.shape[1]} flags, for actions of {list(actions.sizes)} choices. "
            "Give a flag for each choice; or leave them out with --data.ignore."
        )
    return actions.allowed(flags, flags.shape[1:])  # type: ignore[no-any-return]


def part_columns(log: RawLog, spaces: Spaces) -> list[list[int]]:
    """Which of a table's columns hold each part of the observation. Several parts are told apart by their names."""
    if len(spaces.parts) == 1:
        places = [list(range(len(log.columns)))]
    else:
        stems = [".".join(map(str, part.path)) for part in spaces.parts]
        patterns = [re.compile(rf"(observation[._])?{re.escape(plain(stem))}([\[_.]?\d[\d\[\]_,]*)?") for stem in stems]
        places = [[index for index, name in enumerate(log.columns) if own.fullmatch(plain(name))] for own in patterns]
        is_in_order = all(isinstance(part.path[0], int) for part in spaces.parts) and not any(places)
        ends = np.cumsum([math.prod(part.shape) for part in spaces.parts])
        places = [list(own) for own in np.split(np.arange(len(log.columns)), ends[:-1])] if is_in_order else places
    for part, own in zip(spaces.parts, places, strict=True):
        if len(own) != math.prod(part.shape):
            naming = f", named like {part.path[-1]}[0]" if part.path else ""
            raise InputError(
                f"The environment's {part.name} has {math.prod(part.shape):,} number(s), and {log.name} has "
                f"{len(own):,} for it{naming}, among {', '.join(log.columns):.200}. Choose them with "
                "--data.observation or --data.ignore."
            )
    return places


def _digits(log: RawLog, choices: Choices, actions: Actions, factor: int) -> Int[np.ndarray, " labels"]:
    start, size = actions.starts[factor], actions.sizes[factor]
    if actions.bins and not isinstance(choices.labels[0], str):
        levels = np.linspace(*actions.bounds[factor], size)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, choices.labels).astype(np.int32)
    known: Any = actions.labels[factor] if actions.labels else range(start, start + size)
    for index, label in enumerate(choices.labels):
        if label not in known:
            raise InputError(
                f"{log.name}, {log.place(int((choices.chosen == index).argmax()))}: {choices.name} is {label!r:.60}, "
                f"and the actions are {known[0]!r} to {known[-1]!r}. Write each as the environment takes it."
            )
    return np.array([known.index(label) for label in choices.labels], np.int32)


def _space_of(arrays: Any) -> Space[Any]:
    if isinstance(arrays, dict):
        return Dict({key: _space_of(own) for key, own in arrays.items()})
    if isinstance(arrays, tuple):
        return Tuple(map(_space_of, arrays))
    if arrays.dtype in (np.uint8, np.bool_):
        return Box(0, 255 if arrays.dtype == np.uint8 else 1, arrays.shape[1:], arrays.dtype.type)
    return Box(-np.inf, np.inf, arrays.shape[1:], np.float64)
