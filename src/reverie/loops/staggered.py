"""The hosted loop for a vector environment in which a call may take no real step for some members."""

from typing import Any

import jax
import numpy as np

from reverie.envs.hosted.checked import StepResult
from reverie.envs.vector.staggered import StaggeredPool, Taken
from reverie.loops.blocks import build_block, copy_frames
from reverie.loops.hosted import HostedLoop, SeedState
from reverie.spaces.data import Transition


class StaggeredLoop(HostedLoop):
    """It acts as often as it takes to fill a block with real steps."""

    def _collect(self, seed: SeedState, step: int, buffers: Any) -> tuple[Transition, list[StepResult]]:
        pool, (inputs, (shown, clock, _)) = seed.pool, buffers
        assert isinstance(pool, StaggeredPool)
        rows = []
        for now in range(step, step + self.config.cycle, self.config.env.num_envs):
            while (row := pool.take_row()) is None:
                copy_frames(pool.frames, shown)
                clock[()] = now
                chosen, seed.memory, extras = self._programs.act(seed.learner.acting, seed.memory, inputs)
                pool.play(np.asarray(chosen).tolist(), jax.tree.map(np.asarray, extras), now)
            rows.append(row)
        frames, actions, outcomes, _ = map(list, zip(*(taken for row in rows for taken in row), strict=True))
        return build_block(frames, actions, outcomes, list(map(extras_of, rows)), self._programs.block_shape), outcomes


def extras_of(row: list[Taken]) -> Any:
    """Each member's own, from the call in which it acted."""

    def gather(*batches: np.ndarray) -> np.ndarray:
        return np.stack([batch[index] for index, batch in enumerate(batches)])

    return jax.tree.map(gather, *(taken.extras for taken in row))
