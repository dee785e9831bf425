"""The learner's half of a cycle, whatever collected the block: store it, then update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt

from reverie.acting.player import Player
from reverie.agents.protocol import Agent
from reverie.agents.value.traces import TraceAgent
from reverie.compiler.control import in_periods
from reverie.errors import RunError
from reverie.loops.keys import BEFORE_START, Purpose, key_for
from reverie.settings.config import RunConfig
from reverie.spaces.data import Transition


class LearnerState(NamedTuple):
    agent: Any
    replay: Any


class MetricSums(NamedTuple):
    """Metrics summed over updates, in the order of `metric_names`."""

    sums: Float[Array, " metrics"]
    updates: Int[Array, ""]
    failed_at: Int[Array, ""]  # the first step with a metric that was not finite; 0 if none

    @staticmethod
    def start(metrics: int) -> "MetricSums":
        return MetricSums(jnp.zeros(metrics, jnp.float32), jnp.int32(0), jnp.int32(0))

    def add(self, values: Float[Array, " metrics"], step: Int[Array, ""]) -> "MetricSums":
        fails = (self.failed_at == 0) & ~jnp.isfinite(values).all()
        return MetricSums(self.sums + values, self.updates + 1, jnp.where(fails, step, self.failed_at))

    def require_finite(self, seed: int) -> None:
        if self.failed_at:
            raise RunError(
                f"The loss or its gradient is not finite at step {int(self.failed_at)} (seed {seed}). "
                "The last good checkpoint is untouched. Lower optimiser.learning_rate, and check that "
                "rewards and observations are finite and scaled."
            )


def start_learner(agent: Agent, seed: UInt[Array, ""]) -> LearnerState:
    return LearnerState(agent.init(key_for(seed, Purpose.LEARNING, BEFORE_START)), agent.init_replay())


def metric_names(agent: Agent) -> tuple[str, ...]:
    def metrics(seed: Array) -> Any:
        return dict(agent.learn(*start_learner(agent, seed), key_for(seed, Purpose.LEARNING, 0), jnp.int32(0))[2])

    return tuple(sorted(jax.eval_shape(metrics, jnp.uint32(0))))


def is_warm(config: RunConfig, step: Any) -> Any:
    """Whether the cycle that begins at `step` makes updates."""
    return step + config.cycle >= config.warmup


def store_and_update(
    player: Player,
    config: RunConfig,
    learner: LearnerState,
    sums: MetricSums,
    block: Transition,
    seed: UInt[Array, ""],
    step: Int[Array, ""],
    learns: bool | None = None,
) -> tuple[LearnerState, MetricSums]:
    """Ends the cycle that began at `step`. `learns` fixes `is_warm` in the program, which a card needs."""
    agent, every, repeats = player.agent, config.train.every, config.train.updates

    def update(index: Array, carry: tuple[LearnerState, MetricSums]) -> tuple[LearnerState, MetricSums]:
        # Updates made in a row count as evenly spread over the cycle, so that schedules ignore its length.
        due = step + (jax.lax.div(index, jnp.int32(repeats)) + 1) * every
        tick = step * repeats + (index + 1) * every  # each update has its own, also where several share a step
        state, replay, metrics = agent.learn(*carry[0], key_for(seed, Purpose.LEARNING, tick), due)
        values = jnp.array([metrics[name] for name in sorted(metrics)], jnp.float32)
        return LearnerState(state, replay), carry[1].add(values, due)

    key = jax.random.fold_in(key_for(seed, Purpose.LEARNING, BEFORE_START - 1), step)
    learner = LearnerState(*agent.observe(*learner, player.for_agent(block), key))
    count = config.cycle // every * repeats
    if learns is not None:
        period = agent.updates_per_cache if isinstance(agent, TraceAgent) else 1
        return in_periods(count * learns, period, update, (learner, sums))
    updates = jnp.where(is_warm(config, step), jnp.int32(count), 0)
    return jax.lax.fori_loop(jnp.int32(0), updates, update, (learner, sums))  # type: ignore[no-any-return]
