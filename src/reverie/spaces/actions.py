"""Numbers an environment's actions from 0, and reads its masks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool


class Mismatch(ValueError):
    """A value does not fit its space. The message says how, and what to do."""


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
        if self.shape and isinstance(given, tuple | list) and np.ndim(given[0]) == 1:
            per_dimension = [np.asarray(flags) for flags in given]
        elif np.size(given) == self.count:
            return np.array(given, bool).reshape(-1)
        else:
            per_dimension = np.split(np.ravel(given), np.cumsum(self.sizes)[:-1])
        if tuple(map(len, per_dimension)) != self.sizes:
            found = sum(map(len, per_dimension))
            raise Mismatch(f"an action_mask of {found} flags for {self.count} actions. Give one per action")
        return np.all(np.meshgrid(*per_dimension, indexing="ij"), axis=0).reshape(-1)
