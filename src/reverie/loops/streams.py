"""Turns the calls of a user's own loop into transitions, for streams that advance in any order.

A step reaches the replay one step late. Only the next `act` shows whether its episode goes on, and which actions its
next state allows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxtyping import Array

from reverie.spaces.data import Observation, Transition


class Acted(NamedTuple):
    """An action that waits for its result."""

    frame: Observation
    action: int
    extras: Any
    memory: list[Array]  # after it


@dataclass(slots=True)
class Stream:
    """One open episode."""

    memory: list[Array]
    frame: Observation  # the observation at which it stands
    has_mask: bool  # whether that frame's mask is known, or the task has none
    total_reward: float = 0.0
    acted: Acted | None = None
    newest: Transition | None = None  # the step to `frame`
    earlier: Transition | None = None  # the one before, while `newest` lacks its mask


class Streams:
    """`ready` gathers the transitions that nothing can change any more."""

    def __init__(self) -> None:
        self.open: dict[int, Stream] = {}
        self.ready: list[Transition] = []

    def continued_by(self, number: int, frame: Observation) -> Stream | None:
        """The stream's open episode, if it stands at this observation."""
        stream = self.open.get(number)
        return stream if stream is not None and _is_same(stream.frame, frame) else None

    def act(self, number: int, acted: Acted, first_memory: list[Array]) -> None:
        """A frame of age 0 begins an episode."""
        if acted.frame.age == 0:
            self.truncate(number)
            self.open[number] = Stream(first_memory, acted.frame, True)
        stream = self.open[number]
        if stream.newest is not None and acted.frame.mask is not None:
            stream.newest = stream.newest._replace(next_observation=acted.frame)
        if stream.earlier is not None:
            self.ready.append(stream.earlier)
        stream.frame, stream.has_mask, stream.acted, stream.earlier = acted.frame, True, acted, None

    def observe(
        self, number: int, frame: Observation, has_mask: bool, reward: float, terminated: bool, truncated: bool
    ) -> None:
        stream = self.open[number]
        assert stream.acted is not None
        (before, action, extras, stream.memory), stream.acted = stream.acted, None
        stream.frame, stream.has_mask = frame, has_mask or terminated
        stream.total_reward += reward
        if not stream.has_mask:
            stream.earlier = stream.newest
        elif stream.newest is not None:
            self.ready.append(stream.newest)
        stream.newest = Transition(before, action, reward, terminated, False, frame, extras, number)
        if terminated or truncated:
            self.truncate(number)

    def truncate(self, number: int) -> None:
        """Ends the stream's episode, if it has not terminated, at the last state whose mask is known."""
        if (stream := self.open.pop(number, None)) is None:
            return
        if (last := stream.newest if stream.has_mask else stream.earlier) is not None:
            self.ready.append(last if last.terminated else last._replace(truncated=True))


def _is_same(first: Observation, second: Observation) -> bool:
    """Masks and ages aside."""
    pairs = zip((first.vector, first.codes, *first.images), (second.vector, second.codes, *second.images), strict=True)
    return all(one is None or one.tobytes() == other.tobytes() for one, other in pairs)
