"""A vector environment that cannot reset one member alone, so that a call may take no real step in some.

Replay takes a step of every member at a time. Each member's real steps therefore queue up, and a row leaves once
all have one. Members with longer episodes lose fewer calls, and get ahead. One that is far ahead plays an episode
that is not kept. That is decided before the episode starts, so those that are kept are a fair sample.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reverie.envs.hosted.checked import StepResult
from reverie.envs.hosted.pool import OpenEpisodes
from reverie.envs.vector.batch import Batch
from reverie.envs.vector.pool import VectorPool
from reverie.spaces.actions import Code
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

FAR_AHEAD = 128  # steps more than the longest episode, so that leaving one out does not put the member behind
MAX_LEAD = 10_000  # steps further still, at which an episode that may be endless is truncated


class Taken(NamedTuple):
    frame: Observation
    action: Code
    result: StepResult
    extras: Any  # the agent's, for the whole batch


class StaggeredPool(VectorPool):
    """The queues are not saved, so a resume truncates the open episodes."""

    def __init__(self, batch: Batch, seed: int) -> None:
        super().__init__(batch, seed)
        self._queues = [collections.deque[Taken]() for _ in range(batch.count)]
        self._is_kept, self._longest = [False] * batch.count, 0

    def play(self, actions: Sequence[Code], extras: Any, step: int) -> None:
        """One call of the environment, with an action for each of `frames`."""
        frames = self.frames
        with self._calling(step):
            for index, result in enumerate(self.batch.step(actions)):
                if frames[index].age == 0:
                    self._is_kept[index] = self._has_room(index)
                if result is not None and self._is_kept[index]:
                    self._keep(index, Taken(frames[index], actions[index], result, extras))
            if not any(map(self._is_of_use, range(self.batch.count))):
                self._numbers = [number + 1 for number in self._numbers]
                self._reset()

    def take_row(self) -> list[Taken] | None:
        return [queue.popleft() for queue in self._queues] if all(self._queues) else None

    def open_episodes(self) -> OpenEpisodes:
        frames = [queue[0].frame if queue else now for queue, now in zip(self._queues, self.frames, strict=True)]
        return super().open_episodes()._replace(reward=np.full(len(frames), np.nan), frames=batch_frames(frames))

    def _keep(self, index: int, taken: Taken) -> None:
        queue, result = self._queues[index], taken.result
        if result.terminated or result.truncated:
            self._longest = max(self._longest, result.frame.age)
        elif len(queue) >= self._longest + FAR_AHEAD + MAX_LEAD:
            result = result._replace(truncated=True)
        queue.append(taken._replace(result=result))
        self._is_kept[index] = not (result.terminated or result.truncated)

    def _has_room(self, index: int) -> bool:
        return len(self._queues[index]) < self._longest + FAR_AHEAD

    def _is_of_use(self, index: int) -> bool:
        is_starting = self.batch.awaits_reset[index] or self.batch.frames[index].age == 0
        return self._is_kept[index] or (is_starting and self._has_room(index))
