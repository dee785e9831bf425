"""Numbers an environment's actions from 0, and reads its masks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool


class Mismatch(ValueError):
    """A value does not fit its space. The message says how, and what to do."""


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, except that a ragged value gives an array that is not numeric."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.asarray(None)


@dataclass(frozen=True)
class Actions:
    """A Discrete space (`shape` is empty), or every combination of a MultiDiscrete one in row-major order."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    masked: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def decode(self, index: Any, xp: Any = np) -> Any:
        """The action of the environment's own space with this number; a batch gives a batch."""
        if not self.shape:
            return index + self.starts[0]
        choices = xp.stack(xp.unravel_index(index, self.sizes), axis=-1) + np.array(self.starts, np.int32)
        choices = choices.reshape(*np.shape(index), *self.shape)
        return choices.astype(self.dtype) if xp is np else choices

    def read_mask(self, given: Any) -> Bool[np.ndarray, " actions"]:
        """One flag per action. A MultiDiscrete space may also give flags per dimension, joined or apart."""
        if self.shape and isinstance(given, tuple | list) and given and np.ndim(given[0]) == 1:
            per_dimension = [_flags(entry) for entry in given]
        elif len(flags := _flags(given)) == self.count:
            return flags
        else:
            per_dimension = np.split(flags, np.cumsum(self.sizes)[:-1])
        if tuple(map(len, per_dimension)) != self.sizes:
            found = sum(map(len, per_dimension))
            raise Mismatch(f"an action_mask of {found} flags for {self.count} actions. Give one per action")
        return np.all(np.meshgrid(*per_dimension, indexing="ij"), axis=0).reshape(-1)


def _flags(given: Any) -> Bool[np.ndarray, " flags"]:
    """A flat copy. Other numbers than 0 and 1 mean a list of actions or of logits, which would be misread."""
    array = as_array(given).ravel()
    if array.dtype.kind not in "biuf" or (array.dtype.kind != "b" and not {0, 1}.issuperset(array.tolist())):
        raise Mismatch(f"an action_mask of {given!r:.60}. Give 1 for each allowed action and 0 for each other")
    return array.astype(bool)
