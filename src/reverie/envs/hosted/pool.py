"""Parallel environments on the host, which restart by themselves, and can be put back where they were.

Gymnasium's vector environments seed only an instance's first episode. Seeding each one, and keeping its actions,
lets a resume replay the open episodes, which pickling cannot do for Box2D or ALE. Replaying the episode
before shows whether the environment carries state from one to the next, which no checkpoint holds.
"""

import hashlib
import itertools
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.envs.hosted.checked import EnvFault, StepResult
from reverie.errors import warn
from reverie.spaces.actions import Code, allows
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

MAX_REPLAYED_STEPS = 50_000  # of one episode; an Atari game has up to 27,000


class EnvInstance(Protocol):
    def reset(self, seed: int) -> Observation: ...
    def send(self, action: Code) -> None: ...
    def receive(self) -> StepResult: ...
    def close(self) -> None: ...


class OpenEpisodes(NamedTuple):
    number: Int[np.ndarray, " envs"]
    reward: Float[np.ndarray, " envs"]
    frames: Observation
    actions: Int[np.ndarray, "steps *factors"]  # each instance's in turn
    logged: Int[np.ndarray, " envs"]  # how many are each instance's; 0 for an episode that is too long to replay


class FinishedEpisodes(NamedTuple):
    """The last of each instance."""

    actions: Int[np.ndarray, "steps *factors"]
    logged: Int[np.ndarray, " envs"]
    digest: Int[np.ndarray, " envs"]  # of the return and the final frame


def episode_seed(*identity: int | str) -> int:
    """A seed that fits every simulator's int32, and has no relation to those of its neighbours."""
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=4).digest()) >> 1


class HostedPool:
    def __init__(self, instances: Sequence[EnvInstance], seed: int, may_carry_state: bool = True) -> None:
        self.instances, self.seed, self._may_carry_state = instances, seed, may_carry_state
        self.frames: list[Observation] = []
        self.lives_lost = [False] * len(instances)  # in the step that led to `frames`
        self._numbers = [0] * len(instances)
        self._rewards = [0.0] * len(instances)
        self._actions: list[list[Code]] = [[] for _ in instances]
        self._finished: list[tuple[list[Code], int]] = [([], 0)] * len(instances)

    def start(self) -> None:
        self.frames = [self._reset(index, step=0) for index in range(len(self.instances))]

    def step(self, actions: Sequence[Code], step: int) -> list[StepResult]:
        """Steps every instance. `step` is how many the run has taken, for messages."""
        for index, instance in enumerate(self.instances):
            instance.send(actions[index])
        outcomes, frames = [], []
        for index, instance in enumerate(self.instances):
            age = self.frames[index].age + 1
            if age <= MAX_REPLAYED_STEPS:
                self._actions[index].append(actions[index])
            try:
                outcome = instance.receive()
            except EnvFault as fault:
                raise fault.at(
                    f"at step {step + index + 1} of the run (step {age} of the episode)"
                ) from fault.__cause__
            frame, reward, terminated, truncated, _, self.lives_lost[index] = outcome
            self._rewards[index] += reward
            if terminated or truncated:
                if self._may_carry_state:
                    self._finished[index] = self._whole_log(index, age), _digest(frame, self._rewards[index])
                self._numbers[index] += 1
                frame = self._reset(index, step + index + 1)
            outcomes.append(outcome)
            frames.append(frame)
        self.frames = frames
        return outcomes

    def open_episodes(self) -> OpenEpisodes:
        logs = [self._whole_log(index, frame.age) for index, frame in enumerate(self.frames)]
        return OpenEpisodes(
            np.array(self._numbers), np.array(self._rewards), batch_frames(self.frames), *join_logs(logs)
        )

    def finished_episodes(self) -> FinishedEpisodes:
        logs, digests = zip(*self._finished, strict=True)
        return FinishedEpisodes(*join_logs(logs), np.array(digests, np.int64))

    def restore(self, saved: OpenEpisodes, finished: FinishedEpisodes, step: int) -> Bool[np.ndarray, " envs"]:
        """Replays the open episodes. Those that are too long or come out differently start anew, and are flagged."""
        self.frames = [_row(saved.frames, index) for index in range(len(self.instances))]
        self._finished = list(zip(split_logs(finished.actions, finished.logged), finished.digest.tolist(), strict=True))
        self._numbers = (saved.number - 1).tolist()
        if not all(self._repeats(index, *own, step, ends=True) for index, own in enumerate(self._finished) if own[0]):
            warn(
                "The environment played its last finished episode differently this time. If it carries state "
                "from one episode to the next, such as a date or a curriculum, that state now starts again: a "
                "checkpoint cannot hold it. Draw such things from the seed that reset() gets."
            )
        self._numbers, lost = saved.number.tolist(), saved.logged < saved.frames.age
        if lost.any():
            warn(f"A resume replays at most {MAX_REPLAYED_STEPS:,} steps of an episode, and truncates a longer one.")
        for index, log in enumerate(split_logs(saved.actions, saved.logged)):
            digest = _digest(_row(saved.frames, index), saved.reward[index])
            if lost[index] or not self._repeats(index, log, digest, step, ends=False):
                lost[index], self._finished[index] = True, ([], 0)
                self._numbers[index] += 1
                self.frames[index] = self._reset(index, step)
        return lost  # type: ignore[no-any-return]

    def _repeats(self, index: int, actions: list[Code], digest: int, step: int, ends: bool) -> bool:
        """Plays the instance's present episode from its start, and says whether it came out as it did before."""
        self.frames[index] = self._reset(index, step)
        self._actions[index] = list(actions)
        for age, action in enumerate(actions, 1):
            if not allows(self.frames[index].mask, action):
                return False
            self.instances[index].send(action)
            try:
                outcome = self.instances[index].receive()
            except EnvFault:
                return False
            if (outcome.terminated or outcome.truncated) != (ends and age == len(actions)):
                return False
            self.frames[index], self.lives_lost[index] = outcome.frame, outcome.life_lost
            self._rewards[index] += outcome.reward
        return _digest(self.frames[index], self._rewards[index]) == digest

    def _whole_log(self, index: int, age: int) -> list[Code]:
        return self._actions[index] if len(self._actions[index]) == age else []

    def _reset(self, index: int, step: int) -> Observation:
        self._actions[index], self._rewards[index], self.lives_lost[index] = [], 0.0, False
        try:
            return self.instances[index].reset(episode_seed("train", self.seed, index, self._numbers[index]))
        except EnvFault as fault:
            raise fault.at(f"after step {step} of the run") from fault.__cause__


def _row(frames: Observation, index: int) -> Observation:
    vector, codes, mask = (
        None if array is None else array[index] for array in (frames.vector, frames.codes, frames.mask)
    )
    return Observation(vector, codes, tuple(image[index] for image in frames.images), mask, int(frames.age[index]))


def _digest(frame: Observation, total_reward: float) -> int:
    digest = zlib.crc32(float(total_reward).hex().encode())
    for array in (frame.vector, frame.codes, frame.mask, *frame.images):
        if array is not None:
            digest = zlib.crc32(array.tobytes(), digest)
    return digest


def join_logs(logs: Sequence[list[Code]]) -> tuple[Int[np.ndarray, " steps"], Int[np.ndarray, " envs"]]:
    return np.array(list(itertools.chain.from_iterable(logs)), np.int32), np.array(list(map(len, logs)), np.int32)


def split_logs(actions: Int[np.ndarray, "steps *factors"], lengths: Int[np.ndarray, " envs"]) -> list[list[Code]]:
    return [log.tolist() for log in np.split(actions, np.cumsum(lengths)[:-1])]
