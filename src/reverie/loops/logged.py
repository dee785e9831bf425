"""The loop of a fit. Nothing is collected, and a step is one update."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt

from reverie.acting.player import Player
from reverie.agents.value.logged import LoggedAgent
from reverie.agents.value.state import State
from reverie.compiler import backend
from reverie.compiler.control import in_periods
from reverie.compiler.devices import devices_for
from reverie.compiler.runtime import compile_programs, usable_cores
from reverie.loops.keys import BEFORE_START, Purpose, key_for
from reverie.loops.learning import MetricSums
from reverie.loops.loop import STEPS_PER_CALL, Rollout
from reverie.settings.config import RunConfig
from reverie.spaces.data import Log
from reverie.storage.arrays import Arrays, filled, named, under, within


class LoggedLoop:
    """Seeds take turns on one copy of the log, which no checkpoint holds."""

    collectors = 1

    def __init__(self, config: RunConfig, player: Player, log: Log) -> None:
        self.config, self.player, self.max_cycles = config, player, max(1, STEPS_PER_CALL // config.cycle)
        self._settings, self._rebuild = player.split()
        agent, key = cast(LoggedAgent, player.agent), jax.random.key(0)
        self._template = jax.eval_shape(lambda: agent.init(key))
        metrics = jax.eval_shape(
            lambda state, log: agent.learn_from_log(state, log, key, jnp.int32(0))[1], self._template, log
        )
        self.metric_names, self._states = tuple(sorted(metrics)), list[State]()
        self._no_sums = MetricSums(np.zeros(len(self.metric_names), np.float32), np.int32(0), np.int32(0))  # type: ignore[arg-type]
        self._is_queued = backend.is_for_card()  # a call for each cycle, for the reason in `queued.py`
        self.log = log
        self._traced = self.traced()
        [self._device] = devices_for(self._traced[0].jaxpr.jaxpr, 1, usable_cores())
        self._settings = jax.device_put(jax.device_get(self._settings), self._device)
        self.log = jax.device_put(log, self._device)

    def traced(self) -> tuple[jax.stages.Traced, ...]:
        """The updates, the first state, and the measuring of the log."""
        shapes = jax.tree.map(lambda own: jax.ShapeDtypeStruct(own.shape, own.dtype), (self._settings, self.log))
        arguments = (shapes[0], self._template, shapes[1], np.uint32(0))
        count = None if backend.is_for_card() else np.int32(0)
        return (
            jax.jit(self._run, donate_argnums=1).trace(*arguments, self._no_sums, np.int32(0), count),
            jax.jit(self._first).trace(shapes[0], np.uint32(0)),
            jax.jit(lambda settings, *own: self._agent(settings).measured(*own)).trace(*arguments[:3]),
        )

    def start(self, actors: Sequence[Any] | None) -> None:
        _, first, measured = self._programs
        states = [first(self._settings, np.uint32(seed)) for seed in self.config.seeds]
        if actors is not None:
            states = [self._placed(self.player.agent.with_actor(*pair)) for pair in zip(states, actors, strict=True)]
        states = [measured(self._settings, state, self.log) for state in states]
        agent = cast(LoggedAgent, self.player.agent)
        self._states = [
            self._placed(agent.lowered(jax.device_get(state)) if actors is None else state) for state in states
        ]

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        self._states = [self._placed(filled(self._template, within("learner/agent", own))) for own in snapshots]
        return [np.zeros(1, bool) for _ in snapshots]

    def advance(self, step: int, cycles: int) -> list[Rollout]:
        rollouts, nothing, count = [], np.zeros((0, 1), int), cycles * self.config.cycle
        starts = np.arange(step, step + count, self.config.cycle, dtype=np.int32)
        calls = [(start, None) for start in starts] if self._is_queued else [(np.int32(step), np.int32(count))]
        for index, seed in enumerate(np.array(self.config.seeds, np.uint32)):
            run, sums = self._programs[0], self._no_sums
            for call in calls:
                self._states[index], sums = run(self._settings, self._states[index], self.log, seed, sums, *call)
            rollouts.append(Rollout(nothing.astype(float), nothing > 0, nothing, None, jax.device_get(sums)))
        return rollouts

    def actors(self) -> list[Any]:
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in self._states]

    def snapshot(self) -> list[Arrays]:
        return [under("learner/agent", named(state)) for state in self._states]

    @functools.cached_property
    def _programs(self) -> list[Any]:
        with jax.default_device(self._device):
            return list(compile_programs([own.lower() for own in self._traced]))

    def _placed(self, state: State) -> State:
        """By way of the host, because one array may stand in several places, and each place needs its own."""
        return jax.device_put(jax.tree.map(np.array, state), self._device)  # type: ignore[no-any-return]

    def _agent(self, settings: list[Array]) -> LoggedAgent:
        return cast(LoggedAgent, self._rebuild(settings).agent)

    def _first(self, settings: list[Array], seed: UInt[Array, ""]) -> State:
        return self._agent(settings).init(key_for(seed, Purpose.LEARNING, BEFORE_START))

    def _run(
        self,
        settings: list[Array],
        state: State,
        log: Log,
        seed: UInt[Array, ""],
        sums: MetricSums,
        start: Array,
        count: Array | None,
    ) -> tuple[State, MetricSums]:
        """One cycle, if there is no `count`."""
        agent = self._agent(settings)

        def update(step: Array, carry: tuple[State, MetricSums]) -> tuple[State, MetricSums]:
            state, metrics = agent.learn_from_log(carry[0], log, key_for(seed, Purpose.LEARNING, step), step)
            return state, carry[1].add(jnp.array([metrics[name] for name in self.metric_names], jnp.float32), step)

        if count is None:
            return in_periods(self.config.cycle, 1, lambda index, own: update(start + 1 + index, own), (state, sums))
        return jax.lax.fori_loop(start + 1, start + count + 1, update, (state, sums))  # type: ignore[no-any-return]
