"""Where an observation has a row for each action."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """The axes of one part of the observation that count candidates. Its other axes are their features."""

    part: int
    first: int
    end: int
    covers: tuple[int, ...]  # the axes of the grid that they stand for; it is the same along the others


@dataclass(frozen=True)
class Candidates:
    grid: tuple[int, ...]  # one axis for a list; two for jobs × machines, or a board
    spans: tuple[Span, ...]
    others: int = 0  # actions without a row, such as "wait". They come before or after the rest; either is learned.
    is_board: bool = False  # neighbouring cells have to do with each other

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Candidates":
        return Candidates(
            fields["grid"], tuple(Span(*span) for span in fields["spans"]), fields["others"], fields["is_board"]
        )
