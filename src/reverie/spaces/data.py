"""The records that pass between environments, replay and agents. Leading axes vary with the use."""

from typing import Any, NamedTuple

import numpy as np


class Observation(NamedTuple):
    """Any observation, sorted by how a network reads it. A field that the space lacks is None or empty.

    An environment gives single frames. An agent sees stacks: `vector`, `codes` and `images` then have an
    axis of frames, oldest first, after the batch axis.
    """

    vector: Any  # float32 [..., numbers]
    codes: Any  # int32 [..., categories], each counted from 0
    images: tuple[Any, ...]  # each [..., height, width, channels]
    mask: Any  # bool [..., actions]: the allowed actions; or, if they are factored, the allowed choices
    age: Any  # int32 [...]: steps since the episode began


class Transition(NamedTuple):
    """One step. `next_observation` is the true successor, also when the episode ends."""

    observation: Observation
    action: Any  # int32 [...], or [..., factors] for a factored agent; counted from 0
    reward: Any  # float32 [...], raw
    terminated: Any  # bool [...]
    truncated: Any  # bool [...]; never set together with `terminated`
    next_observation: Observation
    extras: Any = None  # what `act` asked to store; the built-in agents give each array a name
    stream: Any = None  # int32 [...], where streams advance apart; None where each column is an environment


class Log(NamedTuple):
    """Logged episodes, end to end. A step's successor is the next row, unless it terminates."""

    frames: Observation  # [rows]
    action: Any  # int32 [rows], or [rows, factors] for a factored agent
    reward: Any  # float32 [rows], raw
    ending: Any  # int8 [rows]: −1 at a termination, else 0
    steps: Any  # int32 [steps]: the rows to learn from

    @property
    def is_step(self) -> Any:
        """Whether a row terminates or has a successor. The others only end an episode that was cut short."""
        return (self.ending != 0) | (np.roll(self.frames.age, -1) > 0)
