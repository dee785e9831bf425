"""Hosted copies of an environment that restart by themselves, and can be put back where they were.

Gymnasium's vector environments seed only a copy's first episode. Seeding each one, and keeping its actions,
lets a resume replay the open episodes, which pickling cannot do for Box2D or ALE.
"""

import hashlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.envs.checked import EnvFault, Outcome
from reverie.spaces.data import Observation


class Copy(Protocol):
    def reset(self, seed: int) -> Observation: ...
    def send(self, action: int) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class OpenEpisodes(NamedTuple):
    number: Int[np.ndarray, " copies"]
    reward: Float[np.ndarray, " copies"]
    frames: Observation
    actions: Int[np.ndarray, " steps"]  # each copy's in turn; `frames.age` gives the lengths


def episode_seed(*identity: int | str) -> int:
    """A seed that fits every simulator's int32, and has no relation to those of its neighbours."""
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=4).digest()) >> 1


def batch_frames(frames: Sequence[Observation], shape: tuple[int, ...] = (-1,)) -> Observation:
    """Joins frames into arrays with `shape` in front."""

    def join(arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        return None if arrays[0] is None else np.array(arrays).reshape(shape + arrays[0].shape)

    vector, codes, images, mask, age = zip(*frames, strict=True)
    joined = tuple(join(image) for image in zip(*images, strict=True))
    return Observation(join(vector), join(codes), joined, join(mask), np.array(age, np.int32).reshape(shape))


class HostedPool:
    def __init__(self, copies: Sequence[Copy], seed: int) -> None:
        self.copies, self.seed = copies, seed
        self.frames: list[Observation] = []
        self.lives_lost = [False] * len(copies)  # in the step that led to `frames`
        self._numbers = [0] * len(copies)
        self._rewards = [0.0] * len(copies)
        self._actions: list[list[int]] = [[] for _ in copies]

    def start(self) -> None:
        self.frames = [self._reset(index, step=0) for index in range(len(self.copies))]

    def step(self, actions: Sequence[int], step: int) -> list[Outcome]:
        """Steps every copy. `step` is how many the run has taken, for messages."""
        for copy, action in zip(self.copies, actions, strict=True):
            copy.send(action)
        outcomes, frames = [], []
        for index, copy in enumerate(self.copies):
            self._actions[index].append(actions[index])
            try:
                outcome = copy.receive()
            except EnvFault as fault:
                age = len(self._actions[index])
                raise fault.at(
                    f"at step {step + index + 1} of the run (step {age} of the episode)"
                ) from fault.__cause__
            self._rewards[index] += outcome.reward
            self.lives_lost[index] = outcome.life_lost
            outcomes.append(outcome)
            if outcome.terminated or outcome.truncated:
                self._numbers[index] += 1
                frames.append(self._reset(index, step + index + 1))
            else:
                frames.append(outcome.frame)
        self.frames = frames
        return outcomes

    def open_episodes(self) -> OpenEpisodes:
        actions = np.fromiter(itertools.chain.from_iterable(self._actions), np.int32)
        return OpenEpisodes(np.array(self._numbers), np.array(self._rewards), batch_frames(self.frames), actions)

    def restore(self, saved: OpenEpisodes, step: int) -> Bool[np.ndarray, " copies"]:
        """Replays the open episodes. Those that come out differently start anew, and are flagged."""
        self._numbers = saved.number.tolist()
        self.frames = [self._reset(index, step) for index in range(len(self.copies))]
        logs = np.split(saved.actions, np.cumsum(saved.frames.age)[:-1])
        lost = np.array([not self._replay(index, log.tolist(), saved) for index, log in enumerate(logs)])
        for index in np.flatnonzero(lost).tolist():
            self._numbers[index] += 1
            self.frames[index] = self._reset(index, step)
        return lost

    def _replay(self, index: int, actions: list[int], saved: OpenEpisodes) -> bool:
        self._actions[index] = actions
        for action in actions:
            mask = self.frames[index].mask
            if mask is not None and not mask[action]:
                return False
            self.copies[index].send(action)
            try:
                outcome = self.copies[index].receive()
            except EnvFault:
                return False
            if outcome.terminated or outcome.truncated:
                return False
            self.frames[index], self.lives_lost[index] = outcome.frame, outcome.life_lost
            self._rewards[index] += outcome.reward
        now, then = self.frames[index], saved.frames
        pairs = zip(
            (now.vector, now.codes, now.mask, *now.images),
            (then.vector, then.codes, then.mask, *then.images),
            strict=True,
        )
        same_frame = all(new is None or np.array_equal(new, old[index]) for new, old in pairs)
        return bool(same_frame and self._rewards[index] == saved.reward[index])

    def _reset(self, index: int, step: int) -> Observation:
        self._actions[index], self._rewards[index], self.lives_lost[index] = [], 0.0, False
        try:
            return self.copies[index].reset(episode_seed("train", self.seed, index, self._numbers[index]))
        except EnvFault as fault:
            raise fault.at(f"after step {step} of the run") from fault.__cause__
