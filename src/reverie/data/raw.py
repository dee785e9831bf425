"""A log as its source gave it, before it is sorted into episodes and read as spaces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from jaxtyping import Bool, Float, Int

Label = str | int | float


class Choices(NamedTuple):
    """One factor of the action."""

    name: str
    labels: tuple[Label, ...]  # as they were written, sorted
    chosen: Int[np.ndarray, " rows"]

    @staticmethod
    def of(name: str, values: np.ndarray) -> "Choices":
        labels, index = np.unique(values, return_inverse=True)
        is_whole = labels.dtype.kind == "b" or (labels.dtype.kind == "f" and not (labels % 1).any())
        return Choices(name, tuple((labels.astype(int) if is_whole else labels).tolist()), index.astype(np.int32))


@dataclass
class RawLog:
    """Every array has a row for each step, in the source's order."""

    name: str
    observation: Any  # an array, or a dict or tuple of them
    action: list[Choices]
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " rows"] | None = None
    truncated: Bool[np.ndarray, " rows"] | None = None
    ends_include_cuts: bool = False  # `terminated` is a column such as done, which is also set at a time limit
    episode: Int[np.ndarray, " rows"] | None = None
    clock: Float[np.ndarray, " rows"] | None = None  # orders the steps of an episode
    falling: str = ""  # a column of times that run backwards
    mask: Bool[np.ndarray, "rows flags"] | None = None
    next_observation: Any = None
    next_mask: Bool[np.ndarray, "rows flags"] | None = None
    columns: tuple[str, ...] = ()  # of the observation, if it comes from a table
    mask_columns: tuple[str, ...] = ()
    spaces: tuple[Space[Any], Space[Any]] | None = None  # of observations and actions, if the source declares them
    place: Callable[[int], str] = "row {}".format  # of a row, as the user would count it
    reading: list[str] = field(default_factory=list)  # how each column was read
