"""Turns actions and their results into transitions, for streams that advance in any order.

A step reaches the replay one step late. Only the next `act` shows whether its episode goes on, and which actions its
next state allows.
"""

from typing import Any, NamedTuple

from jaxtyping import Array

from reverie.envs.hosted.checked import StepResult
from reverie.spaces.data import Observation, Transition


class Acted(NamedTuple):
    """An action that waits for its result."""

    frame: Observation
    action: Any  # a number, or an array for factored actions
    extras: Any
    memory: list[Array]  # after it


class Stream(NamedTuple):
    """One open episode."""

    memory: list[Array]
    frame: Observation  # the observation at which it stands
    has_mask: bool  # whether that frame's mask is known, or the task has none
    total_reward: float = 0.0
    newest: Transition | None = None  # the step to `frame`
    earlier: Transition | None = None  # the one before, while `newest` lacks its mask
    acted: Acted | None = None

    def ending(self) -> list[Transition]:
        """Its steps that are held back, ended at the last state whose mask is known."""
        last = self.newest if self.has_mask else self.earlier
        return [] if last is None else [last._replace(truncated=not last.terminated)]


class Streams:
    """`ready` gathers the transitions that nothing can change any more.

    Each method changes the state only in its last line, so that Ctrl-C cannot leave half a step to be saved.
    """

    def __init__(self, open: dict[int, Stream], ready: list[Transition]) -> None:
        self.open, self.ready = open, ready

    def continued_by(self, number: int, frame: Observation) -> Stream | None:
        """The stream's open episode, if it stands at this observation."""
        stream = self.open.get(number)
        return stream if stream is not None and _is_same(stream.frame, frame) else None

    def act(self, number: int, acted: Acted, first_memory: list[Array]) -> None:
        """A frame of age 0 begins an episode."""
        before, frame = self.open.get(number), acted.frame
        if before is None or frame.age == 0:
            return self._change(
                number, Stream(first_memory, frame, True, acted=acted), before.ending() if before else []
            )
        memory, _, _, total_reward, newest, earlier, _ = before
        if newest is not None and frame.mask is not None:
            newest = newest._replace(next_observation=frame)
        self._change(
            number, Stream(memory, frame, True, total_reward, newest, None, acted), [earlier] if earlier else []
        )

    def observe(self, number: int, result: StepResult, has_mask: bool) -> None:
        _, _, _, total_reward, earlier, _, acted = self.open[number]
        frame, reward, terminated, truncated, _, life_lost = result
        assert acted is not None
        step = Transition(
            acted.frame, acted.action, reward, terminated or life_lost, False, frame, acted.extras, number
        )
        has_mask = has_mask or terminated
        stream = Stream(acted.memory, frame, has_mask, total_reward + reward, step, None if has_mask else earlier)
        ready = [earlier] if earlier and has_mask else []
        self._change(number, *((None, ready + stream.ending()) if terminated or truncated else (stream, ready)))

    def truncate(self, number: int) -> None:
        if number in self.open:
            self._change(number, None, self.open[number].ending())

    def _change(self, number: int, stream: Stream | None, ready: list[Transition]) -> None:
        # Python handles signals at calls and in loops, and there is neither here.
        self.ready += ready
        if stream is None:
            del self.open[number]
        else:
            self.open[number] = stream


def _is_same(first: Observation, second: Observation) -> bool:
    """Masks and ages aside."""
    pairs = zip((first.vector, first.codes, *first.images), (second.vector, second.codes, *second.images), strict=True)
    return all(one is None or one.tobytes() == other.tobytes() for one, other in pairs)
