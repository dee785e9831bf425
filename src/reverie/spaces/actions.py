"""Numbers an environment's actions from 0, and reads its masks."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int

Layout = Literal["combinations", "dimensions"]  # a mask has a flag for each combination, or for each choice


class Mismatch(ValueError):
    """A value does not fit its space. The message says how, and what to do."""


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, except that numbers held as objects are numeric, and a ragged value is not."""
    try:
        array = np.asarray(value)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except ValueError:
        return np.asarray(None)


@dataclass(frozen=True)
class Actions:
    """Every combination of a space's choices, in row-major order. A Discrete space has one choice and no shape."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    masked: bool = False
    entries: "tuple[tuple[str | int, Actions], ...]" = ()  # of a Tuple or a Dict, whose choices are theirs in turn
    is_dict: bool = False
    mask_from: tuple[str | int, ...] = ("info", "action_mask")  # or ("method", name), or ("observation", *path)
    mask_layout: Layout = "combinations"  # of an array that could have either
    mask_stack: int = 1  # a stacked observation holds this many masks, the newest last
    # Where an environment that had no mask may not begin to give one. Format 1 knew only info["action_mask"].
    mask_search: Literal["all", "info", "none"] = field(default="all", compare=False)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def decode(self, index: Any, xp: Any = np) -> Any:
        """The action of the environment's own space with this number; a batch gives a batch in each array."""
        if not self.shape:
            return index + self.starts[0]
        if not self.entries:
            return self.choices(index, xp)
        decoded, stride = {}, self.count
        for key, entry in self.entries:
            stride //= entry.count
            decoded[key] = entry.decode(index // stride % entry.count, xp)
        return decoded if self.is_dict else tuple(decoded.values())

    def choices(self, index: Any, xp: Any = np) -> Any:
        """`decode` as one array: a Tuple's or a Dict's choices stand in a row."""
        if not self.shape:
            return index + self.starts[0]
        starts = np.array(self.starts, np.int64 if xp is np else np.int32)
        choices = (xp.stack(xp.unravel_index(index, self.sizes), axis=-1) + starts).reshape(
            *np.shape(index), *self.shape
        )
        return choices.astype(self.dtype) if xp is np else choices

    def number(self, action: Any) -> int:
        """The inverse of `decode`."""
        if not self.entries:
            return int(np.ravel_multi_index(tuple(np.ravel(action) - np.array(self.starts)), self.sizes))
        numbers, counts = zip(*((entry.number(action[key]), entry.count) for key, entry in self.entries), strict=True)
        return int(np.ravel_multi_index(numbers, counts))

    def read_mask(self, given: Any, xp: Any = np) -> Bool[np.ndarray, " actions"]:
        """One flag per action, from any form of mask. On the host it is checked, and a copy."""
        if self.shape and (apart := self.masks_apart(given)):
            masks = [xp.ones(own.count, bool) if mask is None else own.read_mask(mask, xp) for own, mask in apart]
            return functools.reduce(lambda first, second: (first[:, None] & second).reshape(-1), masks)
        flags = _flags(given) if xp is np else xp.asarray(given, bool)
        if xp is np and self.shape and self.sets_padding(flags) and self._layout(flags.shape) == "dimensions":
            raise Mismatch("an action_mask whose rows allow more choices than their dimensions have. Pad them with 0")
        return self.allowed(flags.reshape(-1), flags.shape)

    def masks_apart(self, given: Any) -> "list[tuple[Actions, Any]]":
        """Each entry or dimension with its own mask, if `given` is a collection of those."""
        if isinstance(given, Mapping) and self.is_dict and all(key in given for key, _ in self.entries):
            return [(entry, given[key]) for key, entry in self.entries]
        if not isinstance(given, tuple | list):
            return []
        if not all(mask is None or isinstance(mask, tuple | list | Mapping) or np.ndim(mask) for mask in given):
            return []
        dimensions = [Actions((size,), (0,)) for size in self.sizes]
        owners = [entry for _, entry in self.entries] if len(given) == len(self.entries) else dimensions
        pairs = list(zip(owners, given, strict=True)) if len(given) == len(owners) else []
        return pairs if all(own.shape or mask is None or len(mask) == own.count for own, mask in pairs) else []

    def layouts(self, shape: tuple[int, ...]) -> list[Layout]:
        """What a mask of this shape can mean."""
        size = math.prod(shape)
        is_joined = size == sum(self.sizes) and size in shape
        fits: dict[Layout, bool] = {
            "combinations": size == self.count,
            "dimensions": len(self.sizes) > 1 and (is_joined or self._is_rows(shape)),
        }
        return [layout for layout, does_fit in fits.items() if does_fit]

    def allowed(self, flags: Bool[Any, "*batch flags"], shape: tuple[int, ...]) -> Bool[Any, "*batch actions"]:
        """From masks of `shape` that have been flattened. It can be compiled."""
        if self._layout(shape) == "combinations":
            return flags
        places = _places(self.sizes, is_padded=flags.shape[-1] != sum(self.sizes))
        return functools.reduce(lambda first, second: first & second, (flags[..., own] for own in places))

    def sets_padding(self, flags: np.ndarray) -> bool:
        """Whether `flags`, taken as a row for each dimension, allows a choice that does not exist."""
        rows = flags.reshape(len(self.sizes), -1) if self._is_rows(flags.shape) else ()
        return any(row[size:].any() for row, size in zip(rows, self.sizes, strict=False))

    def _is_rows(self, shape: tuple[int, ...]) -> bool:
        return len(shape) > 1 and (math.prod(shape[:-1]), shape[-1]) == (len(self.sizes), max(self.sizes))

    def _layout(self, shape: tuple[int, ...]) -> Layout:
        if len(self.sizes) == 1 and math.prod(shape) == self.sizes[0]:
            return "combinations"
        if not (layouts := self.layouts(shape)):
            advice = f", or {sum(self.sizes)}: one per choice of each dimension" * (len(self.sizes) > 1)
            raise Mismatch(
                f"an action_mask of {math.prod(shape)} flags for {self.count} actions. Give one per action{advice}"
            )
        return self.mask_layout if self.mask_layout in layouts else layouts[0]


@functools.cache
def _places(sizes: tuple[int, ...], is_padded: bool) -> Int[np.ndarray, "dimensions actions"]:
    """Where each action's choices have their flags, among those of all dimensions."""
    firsts = np.arange(len(sizes)) * max(sizes) if is_padded else np.cumsum((0, *sizes[:-1]))
    return np.array(np.unravel_index(np.arange(math.prod(sizes)), sizes)) + firsts[:, None]


def _flags(given: Any) -> Bool[np.ndarray, "..."]:
    """A copy. Other numbers than 0 and 1 mean a list of actions or of logits, which would be misread."""
    array = as_array(given)
    if array.dtype.kind not in "biuf" or (array.dtype.kind != "b" and not {0, 1}.issuperset(array.ravel().tolist())):
        raise Mismatch(f"an action_mask of {given!r:.60}. Give 1 for each allowed action and 0 for each other")
    return array.astype(bool)
