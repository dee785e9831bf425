"""The hosted loop for a vector environment in which a call may take no real step for some members."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from reverie.envs.hosted.checked import StepResult
from reverie.envs.source import Pool
from reverie.envs.vector.staggered import StaggeredPool, Taken
from reverie.loops.blocks import copy_block, copy_frames
from reverie.loops.hosted import HostedLoop
from reverie.loops.hosted_collector import HostedCollector
from reverie.loops.hosted_programs import Packed
from reverie.spaces.actions import Code
from reverie.spaces.data import Transition


class StaggeredCollector(HostedCollector):
    """It acts as often as it takes to fill a block with real steps."""

    may_ask_host = False  # the pool needs each call's extras at once

    def collect(
        self, pool: Pool, acting: Packed, memory: list[Array], step: int, block: Transition
    ) -> tuple[list[Code], list[StepResult], list[Array]]:
        assert isinstance(pool, StaggeredPool)
        (shown, clock, _), stride, rows = self._views, self._steps_per_row, []
        for now in range(step, step + self._programs.block_shape[0] * stride, stride):
            while (row := pool.take_row()) is None:
                copy_frames(pool.frames, shown)
                clock[()] = now
                chosen, memory, extras = self._programs.act(acting, memory, self._inputs)
                pool.play(np.asarray(chosen).tolist(), jax.tree.map(np.asarray, extras), now)
            rows.append(row)
        frames, actions, outcomes, _ = map(list, zip(*(taken for row in rows for taken in row), strict=True))
        runs = [jax.tree.map(lambda own: own[None], extras_of(row)) for row in rows]
        copy_block(frames, actions, outcomes, runs, block)
        return actions, outcomes, memory


class StaggeredLoop(HostedLoop):
    collector_kind = StaggeredCollector


def extras_of(row: list[Taken]) -> Any:
    """Each member's own, from the call in which it acted."""

    def gather(*batches: np.ndarray) -> np.ndarray:
        return np.stack([batch[index] for index, batch in enumerate(batches)])

    return jax.tree.map(gather, *(taken.extras for taken in row))
