"""The compiled loop on a card: all seeds in one program, and a call for each cycle.

The host knows how many cycles there are, and which are past the warm-up. So it queues their calls without waiting,
where one program for them all would make it read each of those decisions back from the card.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, UInt

from reverie.compiler.runtime import compile_programs
from reverie.loops.compiled import CompiledLoop, Records
from reverie.loops.learning import MetricSums, is_warm

Tally = tuple[Int[Array, ""], Records, MetricSums]  # the cycles of one `advance` so far, and what happened in them

_TALLY_AXES = (None, 0, 0)


class QueuedLoop(CompiledLoop):
    def traced(self) -> dict[str, jax.stages.Traced]:
        [group] = self._groups
        programs = {"starter": self._traced_starter(group)}
        arguments = (self._settings, programs["starter"].out_info, self._no_tally, group.seeds, np.int32(0))
        for name, learns in (("warm-up", False), ("cycle", True)):
            axes = (self._axes, _TALLY_AXES)
            run = group.vmap(functools.partial(self._run_one, learns), (None, *axes, 0, None), axes)
            programs[name] = jax.jit(run, donate_argnums=(1, 2)).trace(*arguments)
        return programs

    def _group_count(self) -> int:
        return 1

    @functools.cached_property
    def _no_tally(self) -> Any:
        seeds, shapes = self._groups[0].seeds.shape, jax.eval_shape(self._no_results)
        return np.int32(0), *jax.tree.map(lambda leaf: np.zeros((*seeds, *leaf.shape), leaf.dtype), shapes)

    def _run_one(
        self,
        learns: bool,
        settings: list[Array],
        leaves: list[Array],
        tally: Tally,
        seed: UInt[Array, ""],
        start: Array,
    ) -> tuple[list[Array], Tally]:
        (index, *results), state = tally, jax.tree.unflatten(self._structure, leaves)
        state, records, sums = self._cycle(self._rebuild(settings), seed, start, learns, index, (state, *results))  # type: ignore[arg-type]
        return jax.tree.leaves(state), (index + 1, records, sums)

    def _compile(self, with_starters: bool) -> Sequence[Callable[[], list[Array]]]:
        [group], traced = self._groups, self.traced()
        group.device = jax.config.jax_default_device  # type: ignore[attr-defined]
        names = ["warm-up", "cycle", "starter"][: 2 + with_starters]
        programs = compile_programs([traced[name].lower() for name in names])
        self._programs = [functools.partial(own, self._settings) for own in programs[:2]]
        return [functools.partial(own, self._settings, group.seeds) for own in programs[2:]]

    def _advance_group(self, index: int, step: int, cycles: int) -> tuple[Records, MetricSums]:
        config, group = self.config, self._groups[index]
        tally, seeds, start = jax.device_put((self._no_tally, group.seeds, np.int32(step)), group.device)
        for now in range(step, step + cycles * config.cycle, config.cycle):
            program = self._programs[is_warm(config, now)]
            self._states[index], tally = program(self._states[index], tally, seeds, start)
        return tally[1], tally[2]
