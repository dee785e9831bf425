"""Reads Gymnasium's spaces."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.spaces.observations import Path

EXACT_INTEGERS = 2**24  # that float32 tells apart


def leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    """The spaces inside Dicts and Tuples that hold anything."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, entry in entries_of(space):
            yield from leaves(entry, (*path, key))
    elif math.prod(space.shape or ()):
        yield path, space


def entries_of(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, spaces.Space[Any]]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def integers(array: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.ravel(array))
