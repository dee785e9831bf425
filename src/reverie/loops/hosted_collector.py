"""Collects one cycle from a pool of Gymnasium environments.

Where `programs.act` asks the host, the steps are taken from within that call, and as a rule one call serves the whole
cycle. Any call that returns before the cycle's end leaves actions to be taken here.
"""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from reverie.compiler.host_calls import Host
from reverie.envs.hosted.checked import StepResult
from reverie.envs.source import Pool
from reverie.loops.blocks import copy_block, copy_frames
from reverie.loops.hosted_programs import HostedPrograms, Packed
from reverie.spaces.actions import Code
from reverie.spaces.data import Observation, Transition


class HostedCollector:
    may_ask_host = True

    def __init__(self, programs: HostedPrograms, steps_per_row: int) -> None:
        self._programs, self._steps_per_row = programs, steps_per_row
        with jax.default_device(programs.device):
            staged, self._inputs, self._views = programs.frame_packing.staged_buffers()
        if programs.asks_host:
            self._host = Host(programs.blank_block.action.shape[1:], staged)

    def collect(
        self, pool: Pool, acting: Packed, memory: list[Array], step: int, block: Transition
    ) -> tuple[list[Code], list[StepResult], list[Array]]:
        """Fills `block` with the cycle that begins at `step`. Returns its actions and results, and the new memory."""
        programs, stride, (shown, clock, lives_lost) = self._programs, self._steps_per_row, self._views
        end = step + programs.block_shape[0] * stride
        frames: list[Observation] = []
        actions: list[Code] = []
        outcomes: list[StepResult] = []
        extras: list[Any] = []

        def show() -> bool:
            copy_frames(pool.frames, shown)
            clock[()] = step
            if lives_lost is not None:
                lives_lost[:] = pool.lives_lost
            return True

        def take(chosen: list[Code]) -> bool:
            nonlocal step, frames, actions, outcomes
            frames += pool.frames
            actions += chosen
            outcomes += pool.step(chosen, step)
            step += stride
            return step < end and show()

        show()
        while step < end:
            first, act = step, functools.partial(programs.act, acting, memory, self._inputs)
            chosen, memory, rows = self._host.run(act, take) if programs.asks_host else act()
            if step < end:
                take(np.asarray(chosen).tolist())
            if rows is not None:
                extras.append(_select(rows, slice((step - first) // stride) if programs.asks_host else np.newaxis))
        copy_block(frames, actions, outcomes, extras, block)
        return actions, outcomes, memory


def _select(tree: Any, index: slice | None) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)
