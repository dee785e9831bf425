"""Decides how each Gymnasium space is stored and read."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.envs.config import EnvConfig
from reverie.errors import InputError, warn
from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces

MAX_COMBINED_ACTIONS = 4096
MIN_PLAIN_IMAGE_SIDE = 16  # smaller two-dimensional boxes are boards or tables, and are flattened
MIN_IMAGE_SIDE = 4
MINIGRID_CATEGORIES = (11, 6, 4)  # object, colour, and a door's state or the agent's direction

Path = tuple[str | int, ...]


def describe_spaces(env: gymnasium.Env[Any, Any], config: EnvConfig) -> Spaces:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), spaces.Space):
            raise InputError(
                f"The environment's {name} is not a Gymnasium space. Set it in __init__, from "
                "gymnasium.spaces; the old gym package's spaces do not work."
            )
    actions = _actions(env.action_space)
    parts = tuple(_parts(env.observation_space, (), config, _class_names(env)))
    if config.pixels:
        image = Part(parts[0].path, parts[0].shape, "image", "uint8", channel_axes=(2,), scaling="pixels")
        parts = (image, *(dataclasses.replace(part, scaling="plane") for part in parts[1:]))
    if not parts:
        raise InputError(f"The observation space {env.observation_space} holds no numbers. Add some.")
    return Spaces(parts, actions)


def _class_names(env: Any) -> set[str]:
    """Of the environment, its wrappers and their bases: MiniGrid is recognised without importing it."""
    own = {kind.__name__ for kind in type(env).__mro__}
    return own | _class_names(env.env) if isinstance(env, gymnasium.Wrapper) else own


def _actions(space: spaces.Space[Any]) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Actions((int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        actions = Actions(_integers(space.nvec), _integers(space.start), space.shape, str(space.dtype))
        if actions.count > MAX_COMBINED_ACTIONS:
            raise InputError(
                f"The action space {space} has {actions.count:,} combinations, and each needs a value of its "
                f"own. Wrap the environment so that there are at most {MAX_COMBINED_ACTIONS:,}."
            )
        return actions
    kind = "is continuous" if isinstance(space, spaces.Box) else "is not supported"
    raise InputError(
        f"The action space {space} {kind}: reverie needs discrete actions (Discrete or MultiDiscrete). "
        "Wrap the environment, for example in gymnasium.wrappers.DiscretizeAction."
    )


def _parts(space: spaces.Space[Any], path: Path, config: EnvConfig, classes: set[str]) -> Iterator[Part]:
    is_minigrid = "MiniGridEnv" in classes
    if isinstance(space, spaces.Dict | spaces.Tuple):
        entries = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, entry in entries:
            yield from _parts(entry, (*path, key), config, classes)
    elif isinstance(space, spaces.Discrete):
        yield Part(path, (), "codes", "int32", (int(space.n),), (int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        yield Part(path, space.shape, "codes", "int32", _integers(space.nvec), _integers(space.start))
    elif isinstance(space, spaces.MultiBinary):
        yield _box(spaces.Box(0, 1, space.shape, np.uint8), path, config)
    elif is_minigrid and type(space).__name__ == "MissionSpace":
        warn("MiniGrid's text mission is left out of the observation, so tasks that depend on it cannot be solved.")
    elif is_minigrid and isinstance(space, spaces.Box) and _is_minigrid_view(space, classes):
        cells = math.prod(space.shape[:2])
        yield Part(path, space.shape, "codes", "int32", MINIGRID_CATEGORIES * cells, (0, 0, 0) * cells)
    elif isinstance(space, spaces.Box):
        if math.prod(space.shape):
            yield _box(space, path, config)
    else:
        raise InputError(
            f"{Part(path, (), 'vector').name} has the space {space}, which is not supported. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of those; gymnasium.wrappers.FilterObservation drops one."
        )


def _is_minigrid_view(space: spaces.Box, classes: set[str]) -> bool:
    """MiniGrid declares its codes as 0..255, like its rendered views, which are larger or come from its wrappers."""
    is_rendered = any(name.startswith("RGBImg") for name in classes)
    is_small_grid = len(space.shape) == 3 and space.shape[2] == 3 and space.shape[0] < 32
    return is_small_grid and not is_rendered and space.dtype == np.uint8 and bool(space.high.max() == 255)


def _box(space: spaces.Box, path: Path, config: EnvConfig) -> Part:
    shape = tuple(int(size) for size in space.shape)
    channel_axes = _channel_axes(shape, config)
    plane = [size for axis, size in enumerate(shape) if axis not in channel_axes]
    if len(plane) != 2 or min(plane) < (MIN_IMAGE_SIDE if channel_axes else MIN_PLAIN_IMAGE_SIDE):
        return Part(path, shape, "vector")
    is_bytes, top = space.dtype in (np.uint8, np.bool_), space.high.max()
    dtype = "uint8" if is_bytes else "float32"
    if is_bytes and top == 255:
        return Part(path, shape, "image", dtype, channel_axes=channel_axes, scaling="pixels")
    return Part(
        path,
        shape,
        "image",
        dtype,
        channel_axes=channel_axes,
        scaling="none" if is_bytes and top <= 1 else "running",
    )


def _channel_axes(shape: tuple[int, ...], config: EnvConfig) -> tuple[int, ...]:
    """Axes before the last three are stacked frames, and count as channels."""
    if len(shape) < 3:
        return ()
    is_first = config.channels == "first" or (config.channels == "auto" and shape[-3] < shape[-1])
    return (*range(len(shape) - 3), len(shape) - (3 if is_first else 1))


def _integers(array: np.ndarray) -> tuple[int, ...]:
    return tuple(int(value) for value in array.ravel())
