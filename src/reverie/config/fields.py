"""How a part declares a setting: its default, its meaning, its range and what it needs."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any


@dataclass(frozen=True)
class Share:
    """A step given as a share of the run. It becomes absolute before the run starts."""

    fraction: float

    def __str__(self) -> str:
        return f"{100 * self.fraction:.12g}%"


@dataclass(frozen=True)
class Schedule:
    """A value that is linear between (step, value) knots and constant outside them."""

    knots: tuple[tuple[int | Share, float], ...]
    unpinned: "Schedule | None" = dataclasses.field(default=None, compare=False, repr=False)  # with its shares

    @staticmethod
    def constant(value: float) -> "Schedule":
        return Schedule(((0, value),))


@dataclass(frozen=True)
class Bounds:
    low: float | None = None
    high: float | None = None
    above: float | None = None
    below: float | None = None

    def admit(self, value: float) -> bool:
        return not (
            (self.low is not None and value < self.low)
            or (self.high is not None and value > self.high)
            or (self.above is not None and value <= self.above)
            or (self.below is not None and value >= self.below)
        )

    def __str__(self) -> str:
        words = {"at least": self.low, "above": self.above, "at most": self.high, "below": self.below}
        return " and ".join(f"{word} {limit:,}" for word, limit in words.items() if limit is not None)


@dataclass(frozen=True)
class Need:
    """What a setting does nothing without."""

    words: str  # they end the sentence "It will do nothing without ..."
    is_met: Callable[[Any], bool]  # by a whole config


def when(key: str, *choices: str | bool | None) -> Need:
    """That the setting `key` is one of `choices`, or with no choices that it is on."""
    words = " or ".join(str(choice).lower() for choice in choices)
    return Need(f"{key} {words}".strip(), lambda config: attrgetter(key)(config) in (choices or (True,)))


def setting(default: object, meaning: str, needs: Sequence[Need] = (), **bounds: float) -> Any:
    """Of several `needs`, the widest comes first: the user is told of the first that is not met."""
    metadata = {"meaning": meaning, "bounds": Bounds(**bounds), "needs": tuple(needs)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)
