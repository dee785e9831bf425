"""Rollouts: runs of one environment's steps that, unlike sequences, go on into its next episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from reverie.replay import views
from reverie.replay.links import NO_ROW
from reverie.replay.ring import CONTINUES, Ring, take
from reverie.replay.sampler import Sampler


class Rollouts(NamedTuple):
    slot: Int[Array, "time rollouts"]
    goes_on: Bool[Array, "time rollouts"]  # the entry below is the next step of the same episode


def drawn(sampler: Sampler, ring: Ring, key: PRNGKeyArray, length: int, count: int) -> Rollouts:
    """From anywhere in the replay. One that reaches the newest row goes on at the oldest, so no step is favoured."""
    first, end = views.window_starts(ring, 1, sampler.stacking)
    rows = jnp.maximum(end - first, 1)
    start = (jax.random.bits(key, (count,), jnp.uint32) % (rows * ring.envs).astype(jnp.uint32)).astype(jnp.int32)
    if (links := ring.links) is None:
        row = first + (start // ring.envs + jnp.arange(length)[:, None]) % rows
        return _rollouts(ring, row, start % ring.envs)

    def step(row: Array, _: None) -> tuple[Array, Array]:
        following = links.following[row % ring.rows]
        return jnp.where(following == NO_ROW, first + (row + 1 - first) % rows, following), row

    return _rollouts(ring, jax.lax.scan(step, first + start, length=length)[1], 0)


def newest(sampler: Sampler, ring: Ring) -> Rollouts:
    """A cycle's worth of the newest steps whose successors are stored."""
    first, end = views.window_starts(ring, 1, sampler.stacking)
    row = jnp.maximum(end - sampler.block_rows + jnp.arange(sampler.block_rows), first)
    if ring.links is not None:
        row = row[jnp.argsort(ring.links.stream[row % ring.rows], stable=True)]
    return _rollouts(ring, row[:, None], jnp.arange(ring.envs))


def _rollouts(ring: Ring, row: Int[Array, "time #rollouts"], env: Int[Array, " rollouts"] | int) -> Rollouts:
    successor = row + 1 if ring.links is None else ring.links.following[row % ring.rows]
    is_next = jnp.pad(successor[:-1] == row[1:], ((0, 1), (0, 0)))
    return Rollouts(row % ring.rows * ring.envs + env, is_next & (take(ring.ending, row, env) == CONTINUES))
