"""A vector environment whose members each take a step in every call, and can be put back where they were.

A member's log holds its actions since it was last given a seed, and a resume replays it with the log before.
Members that share one seed get it only at the start, so theirs hold the whole run, for as long as that is short.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from gymnasium.vector import AutoresetMode
from jaxtyping import Bool

from reverie.envs.hosted.checked import EnvFault, StepResult
from reverie.envs.hosted.pool import (
    MAX_REPLAYED_STEPS,
    FinishedEpisodes,
    OpenEpisodes,
    episode_seed,
    join_logs,
    split_logs,
)
from reverie.envs.vector.batch import Batch, same_rows
from reverie.envs.vector.generators import OwnGenerators
from reverie.spaces.actions import Code
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

MAX_SHARED_LOG = 2**21  # actions of all members that share a seed
RESEEDED_AFTER = 2000  # steps, in SAME_STEP mode, where a seed costs a second reset


@dataclass
class _Log:
    actions: list[Code] = field(default_factory=list)
    reward: float = 0.0  # NaN once it cannot be replayed

    @property
    def digest(self) -> int:
        return zlib.crc32(self.reward.hex().encode())


class VectorPool:
    def __init__(self, batch: Batch, seed: int) -> None:
        self.batch, self.seed, count = batch, seed, batch.count
        self.lives_lost = [False] * count
        self._generators = OwnGenerators(episode_seed("train", seed))
        self._numbers = [0] * count  # of each member's latest seed
        self._logs, self._earlier = ([_Log() for _ in range(count)] for _ in range(2))
        members = batch.members
        self._longest_log = min(MAX_REPLAYED_STEPS, math.inf if members.are_seeded_apart else MAX_SHARED_LOG // count)
        reseeded_after = RESEEDED_AFTER if members.mode is AutoresetMode.SAME_STEP else 0
        self._reseeded_after = reseeded_after if members.are_seeded_apart else None

    @property
    def frames(self) -> list[Observation]:
        return list(self.batch.frames)

    def start(self) -> None:
        with self._calling(0):
            self._reset()

    def step(self, actions: Sequence[Code], step: int) -> list[StepResult]:
        with self._calling(step):
            return self._step(actions)  # type: ignore[return-value]

    def open_episodes(self) -> OpenEpisodes:
        rewards = np.array([log.reward for log in self._logs])
        return OpenEpisodes(
            np.array(self._numbers), rewards, batch_frames(self.frames), *join_logs([log.actions for log in self._logs])
        )

    def finished_episodes(self) -> FinishedEpisodes:
        digests = np.array([log.digest for log in self._earlier], np.int64)
        return FinishedEpisodes(*join_logs([log.actions for log in self._earlier]), digests)

    def restore(self, saved: OpenEpisodes, finished: FinishedEpisodes, step: int) -> Bool[np.ndarray, " envs"]:
        """Replays the logs. Members that come out differently start anew, and are flagged."""
        lost = np.ones(self.batch.count, bool)
        if not np.isnan(saved.reward).all():
            with contextlib.suppress(EnvFault), self._generators:
                lost = ~self._repeats(saved, finished)
        if not self.batch.members.are_seeded_apart:
            lost[:] = lost.any()
        self._numbers = (saved.number + lost).tolist()
        if lost.any():
            self._generators = OwnGenerators(episode_seed("train", self.seed, step))
            with self._calling(step):
                if lost.all():
                    self._reset()
                else:
                    self._restart(np.flatnonzero(lost).tolist())
        return lost

    def _repeats(self, saved: OpenEpisodes, finished: FinishedEpisodes) -> Bool[np.ndarray, " envs"]:
        """The members cannot wait, so each plays anything until its log will end together with the longest."""
        before, since = split_logs(finished.actions, finished.logged), split_logs(saved.actions, saved.logged)
        logs = [earlier + own for earlier, own in zip(before, since, strict=True)]
        firsts = (saved.number - (finished.logged > 0)).tolist()
        self._numbers, longest = list(firsts), max(map(len, logs))
        self._reset()
        for left in range(longest, -1, -1):
            if starting := [index for index, log in enumerate(logs) if len(log) == left < longest]:
                for index in starting:
                    self._numbers[index] = firsts[index]
                self._restart(starting)
            if left:
                logged = (log[-left] if left <= len(log) else None for log in logs)
                self._step([self.batch.allowed(index, action) for index, action in enumerate(logged)])
        now, is_earlier_same = self.open_episodes(), self.finished_episodes().digest == finished.digest
        is_same = (now.number == saved.number) & (now.reward == saved.reward) & same_rows(now.frames, saved.frames)
        return is_same & is_earlier_same  # type: ignore[no-any-return]

    def _step(self, actions: Sequence[Code]) -> list[StepResult | None]:
        def note(index: int, result: StepResult) -> int | None:
            log = self._logs[index]
            log.reward += result.reward
            if len(log.actions) >= self._longest_log:
                log.actions, log.reward = [], math.nan
            if is_whole := not math.isnan(log.reward):
                log.actions.append(actions[index])
            if not (result.terminated or result.truncated) or self._reseeded_after is None:
                return None
            if is_whole and len(log.actions) < self._reseeded_after:
                return None
            self._earlier[index], self._logs[index] = log if is_whole else _Log(), _Log()
            self._numbers[index] += 1
            return self._seed_of(index)

        return self.batch.step(actions, note)

    def _reset(self) -> None:
        self._logs, self._earlier = ([_Log() for _ in self._logs] for _ in range(2))
        self.batch.reset([self._seed_of(index) for index in range(self.batch.count)])

    def _restart(self, indices: list[int]) -> None:
        for index in indices:
            self._logs[index], self._earlier[index] = _Log(), _Log()
        self.batch.restart({index: self._seed_of(index) for index in indices})

    def _seed_of(self, index: int) -> int:
        return episode_seed("train", self.seed, index, self._numbers[index])

    @contextlib.contextmanager
    def _calling(self, step: int) -> Iterator[None]:
        """Lends the batch its generators, and says where a fault arose. The run has taken `step` steps."""
        before = list(self.batch.frames)
        try:
            with self._generators:
                yield
        except EnvFault as fault:
            index = self.batch.at_fault
            place = f"after step {step} of the run" + ("" if index is None else f", in member {index}")
            if index is not None and str(fault).startswith("step()"):
                age = before[index].age + 1
                place = f"at step {step + index + 1} of the run (step {age} of the episode in member {index})"
            raise fault.at(place) from fault.__cause__
