"""MiniGrid declares its categories as pixels, and says what the task is in a text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.spaces import words
from reverie.spaces.observations import Part, Path

MINIGRID_CATEGORIES = (11, 6, 4)  # object, colour, and a door's state or the agent's direction
MAX_VIEW_SIDE = 31


def view(box: spaces.Box, path: Path, classes: set[str], seen: Sequence[np.ndarray]) -> Part | None:
    """A grid of cells, or a stack of them. Rendered views have the same bounds, and come from its wrappers."""
    shape = tuple(map(int, box.shape))
    is_grid = len(shape) >= 3 and shape[-1] == len(MINIGRID_CATEGORIES) and shape[-3] <= MAX_VIEW_SIDE
    if "MiniGridEnv" not in classes or _is_rendered(classes) or not is_grid:
        return None
    if box.dtype != np.uint8 or box.high.max() != 255:
        return None
    if any(own.shape == shape and own.dtype.kind in "iu" and (own >= MINIGRID_CATEGORIES).any() for own in seen):
        return None
    cells = math.prod(shape[:-1])
    return Part(path, shape, "codes", "int32", MINIGRID_CATEGORIES * cells, (0, 0, 0) * cells)


def is_one_hot(box: spaces.Box, classes: set[str]) -> bool:
    return (
        "OneHotPartialObsWrapper" in classes and not _is_rendered(classes) and box.shape[-1] > len(MINIGRID_CATEGORIES)
    )


def is_mission(space: spaces.Space[Any]) -> bool:
    return any(kind.__name__ == "MissionSpace" for kind in type(space).__mro__)


def mission(space: Any, path: Path, seen: Sequence[np.ndarray]) -> Part | None:
    """Its words as categories; None if it is always the same."""
    from minigrid.core.constants import COLOR_NAMES, OBJECT_TO_IDX

    texts, blanks = {str(text) for text in seen}, space.ordered_placeholders or ()
    if len(texts) < 2 and all(len(options) < 2 for options in blanks):
        return None
    longest = [max(options, key=lambda option: len(words.split(str(option)))) for options in blanks]
    texts.add(space.mission_func(*longest))
    known = [*texts, *COLOR_NAMES, *OBJECT_TO_IDX, *(str(option) for options in blanks for option in options)]
    vocabulary = tuple(sorted({word for text in known for word in words.split(text)}))
    length = 3 * max(len(words.split(text)) for text in texts) // 2 + 1  # with room for one that the trial missed
    sizes = (words.category_count(vocabulary),) * length
    return Part(path, (length,), "codes", "int32", sizes, (0,) * length, words=vocabulary)


def _is_rendered(classes: set[str]) -> bool:
    return any(name.startswith("RGBImg") for name in classes)
