"""One seed's learner, for any collector that runs in Python.

A block's updates run in the background while the next block is collected. Acting therefore always uses the weights
from one cycle earlier, whichever finishes first. An agent whose `acting_lag` is 0 waits instead.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from reverie.compiler.runtime import poll_briefly, usable_cores, visible_cores
from reverie.loops.hosted_programs import HostedPrograms, HostedState, Packed
from reverie.loops.learning import LearnerState, MetricSums
from reverie.spaces.data import Transition


class HostedLearner:
    """`acting` is what the collector passes to `programs.act`."""

    def __init__(self, programs: HostedPrograms, state: Packed, acting: Packed, newest: Packed) -> None:
        self._programs, self._state, self.acting, self._newest = programs, state, acting, newest
        self._pending: list[tuple[Packed, Packed]] = []  # the acting state and the sums of each cycle under way
        self._sums: list[np.ndarray] | None = None  # packed; None while no block has come since they were taken
        # Not for a server, whose other threads need Python's lock; nor under a quota, which polling would use up.
        self._polls = programs.asks_host and 1 < usable_cores() == visible_cores()
        self._lag = min(programs.player.agent.acting_lag, 1)
        self._buffers = [programs.block_buffers() for _ in range(2)]  # the updates read one while the other fills

    @classmethod
    def start(cls, programs: HostedPrograms, seed: int, actor: Any | None) -> tuple["HostedLearner", list[Array]]:
        """With these weights if given. Also returns the collector's first memory."""
        state, acting, memory = programs.start(seed)
        if actor is None:
            return cls(programs, state, acting, acting), memory
        agent, (first, replay) = programs.player.agent, programs.unpack(state)
        first = agent.with_actor(first, actor)
        return cls.restore(programs, seed, LearnerState(first, replay), agent.actor(first)), memory

    @classmethod
    def restore(cls, programs: HostedPrograms, seed: int, learner: LearnerState, acting: Any) -> "HostedLearner":
        newest = programs.player.agent.actor(jax.tree.map(np.asarray, learner.agent))
        actors = (programs.pack_actor(seed, actor) for actor in (acting, newest))
        return cls(programs, programs.pack(seed, learner), *actors)

    @property
    def block(self) -> Transition:
        """Arrays to fill for `learn_block`. Its extras are shaped `[rows, envs]`, and the others `[rows × envs]`."""
        return self._buffers[0].block

    def learn_block(self, step: int) -> None:
        """Stores what has been written into `block`, which began at `step`, and makes its updates."""
        inputs, _, header = self._buffers[0]
        header[0], header[1] = step, not self._pending and self._sums is None
        # Queued behind the last block's updates, so that the learner never waits for Python to wake.
        self._state, acting, sums = self._programs.ending_at(step)(self._state, inputs)
        self._pending.append((acting, sums))
        self._wait(leaving=self._lag)
        self._buffers.reverse()
        if not self.has_failed:
            self.acting = self._newest

    @property
    def has_failed(self) -> bool:
        """Whether a finished update had a metric that was not finite."""
        return self._sums is not None and bool(self._sums[0][-1])  # failed_at is packed last

    def take_sums(self) -> MetricSums:
        """Of the updates since the last call."""
        self._wait()
        sums, self._sums = self._sums, None
        if sums is None:
            return MetricSums(np.zeros(len(self._programs.metric_names)), 0, 0)  # type: ignore[arg-type]
        return self._programs.sums_packing.unpack(sums)  # type: ignore[no-any-return]

    def actor(self) -> Any:
        self._wait()
        return jax.tree.map(np.array, self._programs.unpack_actor(self._newest))

    def state(self, memory: list[Array]) -> HostedState:
        """With the collector's `memory`. Its large arrays are not copies."""
        self._wait()
        programs = self._programs
        unpacked = jax.tree.unflatten(programs.memory_structure, memory)
        return HostedState(programs.unpack(self._state), unpacked, programs.unpack_actor(self.acting))

    def _wait(self, leaving: int = 0) -> None:
        while len(self._pending) > leaving:
            acting, sums = self._pending[0]
            if self._polls:
                poll_briefly(sums[0])
            self._sums, self._newest = list(map(np.asarray, sums)), self._programs.for_acting(acting)
            del self._pending[0]
