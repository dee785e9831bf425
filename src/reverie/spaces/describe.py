"""Decides how each Gymnasium space is stored and read, from what it declares and what a trial has shown."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.errors import InputError
from reverie.spaces import minigrid
from reverie.spaces.action_spaces import action_choices, action_choices_of, describe_actions
from reverie.spaces.declared import EXACT_INTEGERS, integers, leaves
from reverie.spaces.observations import Part, Path, Spaces, name_of

MAX_CATEGORIES = 2**24  # their learned vectors alone would take 4 GB
MIN_PLAIN_IMAGE_SIDE = 16  # smaller two-dimensional boxes are boards or tables, and are flattened
MIN_IMAGE_SIDE = 4
MAX_TABLE_SIDE = 63  # the shorter side of two axes of numbers that have not the bounds of a picture
MAX_BOARD_SIDE = 32
MAX_BOARD_CODE = 31  # bytes up to this are nearly black as pixels
LARGE = 2**16  # from here on, float32 has less than two decimals left

Seen = Mapping[Path, Sequence[np.ndarray]]  # what each entry of the observation held in a trial


def check_is_single_agent(env: Any) -> None:
    if hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None)):
        raise InputError(
            "The environment is multi-agent: its spaces are methods, as in PettingZoo, and reverie trains one agent. "
            "Wrap it in a gymnasium.Env that shows one agent's observations and plays the others' moves."
        )


def declared_space(env: Any, name: str) -> spaces.Space[Any]:
    if not isinstance(space := getattr(env, name, None), spaces.Space):
        advice = "Make it an attribute" if callable(space) else "Set it in __init__"
        raise InputError(
            f"The environment's {name} is not a Gymnasium space. {advice}, from "
            "gymnasium.spaces; the old gym package's spaces do not work."
        )
    return space


def describe_spaces(
    env: Any, channels: str = "auto", pixels: bool = False, seen: Seen | None = None, bins: int | None = None
) -> Spaces:
    """Of anything that declares both spaces, with no mask or structure yet. The options are `[env]` settings."""
    observation_space, classes = declared_space(env, "observation_space"), class_names(env)
    actions, declared = describe_actions(declared_space(env, "action_space"), bins), dict(leaves(observation_space))
    read = {path: _part(space, path, channels, classes, (seen or {}).get(path, ())) for path, space in declared.items()}
    parts = tuple(part for part in read.values() if part is not None)
    if not parts:
        raise InputError(f"The observation space {observation_space} holds no numbers. Add some.")
    if pixels:
        image = Part(parts[0].path, parts[0].shape, "image", "uint8", channel_axes=(2,), scaling="pixels")
        parts = (image, *(dataclasses.replace(part, scaling="plane") for part in parts[1:]))
    described = Spaces(parts, actions, tuple(path for path, part in read.items() if part is None))
    if (categories := sum(described.code_sizes)) > MAX_CATEGORIES:
        largest = max(parts, key=lambda part: sum(part.sizes))
        raise InputError(
            f"The observation space has {categories:,} categories, most of them in {largest.name}, and each needs "
            f"weights of its own; the limit is {MAX_CATEGORIES:,}. If it holds quantities, declare it as a Box."
        )
    return described


def assumed_seen(space: spaces.Space[Any]) -> Seen:
    """In place of a trial: each box at its lowest, which leads to the reading that loses least."""
    boxes = {path: leaf for path, leaf in leaves(space) if isinstance(leaf, spaces.Box)}
    return {path: [np.where(np.isfinite(box.low), box.low, 0).astype(box.dtype)] for path, box in boxes.items()}


def fits(stored: Spaces, env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `env` declares what `stored` reads, however a new run would read it. Masks are left aside."""
    declared = dict(leaves(declared_space(env, "observation_space")))
    parts = {part.path: part for part in stored.parts}
    numbers = {path for path, space in declared.items() if not minigrid.is_mission(space)}
    if stored.columns and _suits_a_table(stored, list(declared.items()), declared_space(env, "action_space")):
        return True
    return (
        numbers <= parts.keys() <= declared.keys()
        and all(_part_fits(part, declared[path], class_names(env)) for path, part in parts.items())
        and action_choices(declared_space(env, "action_space"), stored.actions.bins)
        == action_choices_of(stored.actions)
    )


def _suits_a_table(stored: Spaces, declared: list[tuple[Path, spaces.Space[Any]]], actions: spaces.Space[Any]) -> bool:
    """A table's observation is any row of numbers, and it may lack some of the actions."""
    (path, space), own, choices = declared[0], stored.actions, action_choices(actions, 0)
    if path or space.shape is None or (space.shape or (1,)) != stored.parts[0].shape or choices[2:3] != (own.shape,):
        return False
    logged = own.labels or [range(start, start + size) for start, size in zip(own.starts, own.sizes, strict=True)]
    known = [range(start, start + size) for size, start in zip(*choices[:2], strict=True)]
    is_subset = all(label in allowed for labels, allowed in zip(logged, known, strict=True) for label in labels)
    return is_subset and not isinstance(actions, spaces.Dict | spaces.Tuple)


def is_in_doubt(described: Spaces, env: gymnasium.Env[Any, Any], seen: Seen) -> bool:
    """Whether more observations could change the reading."""
    declared = dict(leaves(env.observation_space))

    def is_open(part: Part) -> bool:
        shown = _numbers(part, seen.get(part.path, ()))
        if part.role == "image" and part.dtype == "uint8":
            return _has_top_of_255(declared[part.path]) and not (part.cropped or _is_bright(part, shown))
        return part.role != "codes" and bool((np.abs(shown) >= LARGE).any())

    return any(map(is_open, described.parts))


def class_names(env: Any) -> set[str]:
    """Of the environment, its wrappers and their bases: MiniGrid is recognised without importing it."""
    own = {kind.__name__ for kind in type(env).__mro__}
    return own | class_names(env.env) if isinstance(env, gymnasium.Wrapper) else own


def _part(
    space: spaces.Space[Any], path: Path, channels: str, classes: set[str], seen: Sequence[np.ndarray]
) -> Part | None:
    """None for a text that never changes."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _categories(space, path)
    if minigrid.is_mission(space):
        return minigrid.mission(space, path, seen)
    if (box := _as_box(space)) is None:
        raise InputError(
            f"{name_of(path)} has the space {space}, which is not supported. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of those; gymnasium.wrappers.FilterObservation drops one."
        )
    if view := minigrid.view(box, path, classes, seen):
        return view
    shape = tuple(map(int, box.shape))
    channel_axes = _channel_axes(shape, channels)
    if not _is_image(box, [size for axis, size in enumerate(shape) if axis not in channel_axes]):
        return _with_offsets(Part(path, shape, "vector"), box, seen)
    if not _is_bytes(box):
        return _with_offsets(Part(path, shape, "image", channel_axes=channel_axes, scaling="running"), box, seen)
    part = Part(path, shape, "image", "uint8", channel_axes=channel_axes, scaling="pixels")
    if "AtariGame" in classes:  # whose networks at the usual size are the published ones
        return dataclasses.replace(part, cropped=shape[:2] == (84, 84))
    if box.high.max() <= 1 or minigrid.is_one_hot(box, classes):
        return dataclasses.replace(part, scaling="none")
    is_pixels = _has_top_of_255(box) and not _looks_like_codes(part, _numbers(part, seen))
    return part if is_pixels else dataclasses.replace(part, scaling="running")


def _part_fits(part: Part, space: spaces.Space[Any], classes: set[str]) -> bool:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        declared = _categories(space, part.path)
        return (part.shape, part.sizes, _lowest(part)) == (declared.shape, declared.sizes, _lowest(declared))
    if (box := _as_box(space)) is None:
        return bool(part.words) and minigrid.is_mission(space)
    if part.role == "codes":
        return dataclasses.replace(part, cropped=False) == minigrid.view(box, part.path, classes, ())
    if part.role == "image" and _is_bytes(box) != (part.dtype == "uint8"):
        return False
    if part.role == "image" and part.scaling == "none":
        return part.shape == box.shape and (box.high.max() <= 1 or minigrid.is_one_hot(box, classes))
    return part.shape == box.shape and (part.scaling != "pixels" or _has_top_of_255(box))


def _categories(space: spaces.Discrete | spaces.MultiDiscrete, path: Path) -> Part:
    sizes, starts = integers(space.n if isinstance(space, spaces.Discrete) else space.nvec), integers(space.start)
    part = Part(path, tuple(map(int, space.shape or ())), "codes", "int32", sizes, starts)
    if max(map(abs, starts)) + max(sizes) <= EXACT_INTEGERS:
        return part
    return dataclasses.replace(part, starts=(0,) * len(starts), offsets=starts)


def _lowest(part: Part) -> tuple[int, ...]:
    return part.offsets or part.starts


def _as_box(space: spaces.Space[Any]) -> spaces.Box | None:
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, space.shape, np.uint8)
    return space if isinstance(space, spaces.Box) else None


def _is_bytes(box: spaces.Box) -> bool:
    return box.dtype in (np.uint8, np.bool_)


def _has_top_of_255(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and bool(space.high.max() == 255)


def _channel_axes(shape: tuple[int, ...], channels: str) -> tuple[int, ...]:
    """Axes before the last three are stacked frames, and count as channels."""
    if len(shape) < 3:
        return ()
    first, middle, last = shape[-3:]
    is_first = first < last
    if first != last and middle in (first, last) and middle >= MIN_IMAGE_SIDE:  # a square, as most boards are
        is_first = middle == last
    is_first = channels == "first" or (channels == "auto" and is_first)
    return (*range(len(shape) - 3), len(shape) - (3 if is_first else 1))


def _is_image(box: spaces.Box, plane: list[int]) -> bool:
    if len(box.shape) != 2:
        return len(box.shape) > 2 and min(plane) >= MIN_IMAGE_SIDE
    # A table's columns have units of their own, and an image's one deviation would let the largest drown the rest.
    low, high = box.low.min(), box.high.max()
    is_picture = _is_bytes(box) or (-1 <= low == box.low.max() and box.high.min() == high <= 255)
    return min(plane) >= MIN_PLAIN_IMAGE_SIDE and (is_picture or min(plane) > MAX_TABLE_SIDE)


def _numbers(part: Part, seen: Sequence[np.ndarray]) -> np.ndarray:
    """Those of `seen` that fit, as one array. The checks refuse the others."""
    sound = [own for own in seen if own.dtype.kind in "biuf" and own.size == math.prod(part.shape)]
    return np.array([own.reshape(part.shape) for own in sound]).reshape(-1, *part.shape)


def _channel_tops(part: Part, shown: np.ndarray) -> np.ndarray:
    return part.arrange(shown, shown.shape[:1]).max(axis=(0, 1, 2), initial=0)


def _is_board_sized(part: Part) -> bool:
    return max(part.image_shape[:2]) <= MAX_BOARD_SIDE


def _is_bright(part: Part, shown: np.ndarray) -> bool:
    is_bright = _channel_tops(part, shown) > MAX_BOARD_CODE
    return bool(is_bright.all() if _is_board_sized(part) else is_bright.any())


def _looks_like_codes(part: Part, shown: np.ndarray) -> bool:
    """Whether bytes that are declared up to 255 hold small numbers, which dividing by 255 would all but erase."""
    if not len(shown):
        return False
    tops = _channel_tops(part, shown)
    if _is_board_sized(part):
        return not tops.any() or bool(((tops > 0) & (tops <= MAX_BOARD_CODE)).any())
    return bool(0 < tops.max() <= MAX_BOARD_CODE)


def _with_offsets(part: Part, box: spaces.Box, seen: Sequence[np.ndarray]) -> Part:
    """An offset for each number or channel that was large throughout, as a time of day in seconds since 1970 is."""
    shown = _numbers(part, seen).astype(np.float64)
    if not len(shown):
        return part
    first = shown[0][tuple(map(slice, part.offset_shape))]
    axes = (0, *(1 + axis for axis, size in enumerate(part.offset_shape) if size == 1))
    with np.errstate(invalid="ignore"):
        # A number that sits at its bound more likely stands for "nothing there", and will be small when it counts.
        is_inside = (shown != box.low) & (shown != box.high)
        is_always_large = box.high.astype(np.float64) - box.low < np.abs(first)
        is_near = (np.abs(shown - first) < np.abs(first) / 2) & (is_inside | is_always_large)
    is_large = is_near.all(axis=axes, keepdims=True)[0] & (np.abs(first) >= LARGE) & (np.abs(first) < 2.0**63)
    return dataclasses.replace(part, offsets=integers(np.where(is_large, first, 0))) if is_large.any() else part
