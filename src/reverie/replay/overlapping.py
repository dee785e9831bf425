"""Overlapping sequences with a priority each, for an agent with memory (R2D2, ICLR 2019).

A sequence begins at each step whose extra `starts` is set, and stops with its episode. Whether a step is learned from
therefore depends on its past alone. Drawing a step, and then the sequence around it, would favour long episodes.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.errors import InputError
from reverie.replay import views
from reverie.replay.ring import take
from reverie.replay.sampler import Replay, Sampler
from reverie.replay.sequences import Sequences, sequences_at
from reverie.spaces.data import Observation, Transition

LARGEST_SHARE = 0.9  # of a sequence's priority comes from its largest error, and the rest from their mean


class SequenceBatch(NamedTuple):
    sequences: Sequences
    first_extras: Any  # [batch]
    weight: Float[Array, " batch"]
    slot: Int[Array, " batch"]


class OverlappingSequences(eqx.Module):
    sampler: Sampler
    steps: int = eqx.field(static=True)

    def __init__(self, of_steps: Sampler, steps: int) -> None:
        config, columns = of_steps.config, of_steps.streams or of_steps.envs
        if config.capacity < (least := steps * columns + of_steps.block_rows * of_steps.envs):
            raise InputError(
                f"replay.capacity = {config.capacity:,} cannot hold a sequence of {steps} steps for each of "
                f"{columns:,} environment(s). Raise it to at least {least:,}, or lower replay.sequence_length."
            )
        # The tree also knows where sequences begin, so uniform replay is that with equal priorities.
        config = config if config.prioritized else dataclasses.replace(config, prioritized=True, priority_exponent=0)
        self.sampler = Sampler(config, of_steps.stacking, 1, of_steps.envs, of_steps.block_rows, of_steps.streams)
        self.steps = steps

    def empty(self, frame: Observation, extras: Any, factors: int = 0) -> Replay:
        return self.sampler.empty(frame, extras, factors)

    def add(self, replay: Replay, block: Transition) -> Replay:
        return self.sampler.add(replay, block, only_where="starts")

    def sample(self, replay: Replay, key: PRNGKeyArray, count: int, step: Int[Array, ""]) -> SequenceBatch:
        (ring, priorities), sampler = replay, self.sampler
        assert priorities is not None
        stored = priorities.filled
        slot, weight = priorities.sample(key, count, stored, sampler.beta.at(step), sampler.config)
        first, end = views.window_starts(ring, 1, sampler.stacking)
        row, env = first + (slot // ring.envs - first) % ring.rows, slot % ring.envs
        drawn = sequences_at(ring, jnp.minimum(row, end - 1), env, self.steps, self.steps, sampler.stacking)
        intact = drawn.intact & (row < end) & (stored > 0)
        return SequenceBatch(
            drawn._replace(intact=intact), take(ring.extras, row, env), jnp.where(intact, weight, 0), slot
        )

    def reprioritise(
        self,
        replay: Replay,
        batch: SequenceBatch,
        errors: Float[Array, "time batch"],
        counts: Bool[Array, "time batch"],
    ) -> Replay:
        """By the errors of the steps that count."""
        assert replay.priorities is not None
        masses = self.sampler.masses(sequence_priorities(errors, counts))
        # One that is still growing must be drawn again, however small its errors so far.
        usual = replay.priorities.sums[0].sum() / jnp.maximum(replay.priorities.filled, 1)
        masses = jnp.where(batch.sequences.is_growing, jnp.maximum(masses, usual), masses)
        masses = jnp.where(batch.sequences.intact, masses, 0)
        return replay._replace(priorities=replay.priorities.rewrite(batch.slot, masses))


def sequence_priorities(
    errors: Float[Array, "time batch"], counts: Bool[Array, "time batch"]
) -> Float[Array, " batch"]:
    sizes = jnp.where(counts, errors, 0)
    mean = sizes.sum(axis=0) / jnp.maximum(counts.sum(axis=0), 1)
    return LARGEST_SHARE * sizes.max(axis=0) + (1 - LARGEST_SHARE) * mean
