"""Views of the ring, made at sampling time. None crosses an episode's edge or the cursor.

A position is an absolute row number, which counts on past the wrap, and an environment.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie.replay import linked_views
from reverie.replay.links import Links
from reverie.replay.ring import CONTINUES, TERMINATED, Ring, take
from reverie.replay.stacks import Stacking, select, with_content
from reverie.spaces.data import Observation


class Window(NamedTuple):
    """Up to n steps of one episode. Rewards beyond `length` are zero."""

    observation: Observation
    action: Int[Array, "batch *factors"]
    rewards: Float[Array, "batch n"]
    length: Int[Array, " batch"]
    terminated: Bool[Array, " batch"]
    next_observation: Observation  # after `length` steps; meaningless if terminated
    intact: Bool[Array, " batch"]  # False if a frame that it needs has been overwritten
    extras: Any


def window_starts(ring: Ring, n: int, stacking: Stacking) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The half-open range of rows whose stack and final frame are still stored, and whose n-th successor is written."""
    written = ring.written.rows
    if ring.links is None:
        first, end = jnp.where(written > ring.rows, written - ring.rows + stacking.depth - 1, 0), written - n
    else:  # a stream's newest steps make shorter windows
        first, end = jnp.maximum(written - ring.rows, 0), written
    if ring.final_rows is not None:
        first = jnp.maximum(first, jnp.minimum(ring.first_whole_row, end - 1))
    return first, end


def windows(ring: Ring, row: Int[Array, " batch"], env: Int[Array, " batch"], n: int, stacking: Stacking) -> Window:
    if ring.links is not None:
        return _linked_windows(ring, ring.links, row, n, stacking)
    ahead = row[:, None] + jnp.arange(n)
    endings = take(ring.ending, ahead, env[:, None]).astype(jnp.int32)  # a log's are bytes
    length, ending = jnp.ones_like(row), endings[:, 0]
    for index in range(1, n):
        length += ending == CONTINUES
        ending = jnp.where(ending == CONTINUES, endings[:, index], ending)
    truncated = ending > 0
    final = take(ring.finals, jnp.maximum(ending - 1, 0), env)
    successor = select(truncated, final, take(ring.frames, row + length, env))
    return Window(
        observation=stacked(ring, take(ring.frames, row, env), row, env, stacking),
        action=take(ring.action, row, env),
        rewards=jnp.where(jnp.arange(n) < length[:, None], take(ring.reward, ahead, env[:, None]), 0),
        length=length,
        terminated=ending == TERMINATED,
        next_observation=stacked(ring, successor, row + length, env, stacking),
        intact=ring.is_intact(ending, env),
        extras=take(ring.extras, row, env),
    )


def stacked(
    ring: Ring, newest: Observation, row: Int[Array, " batch"], env: Int[Array, " batch"], stacking: Stacking
) -> Observation:
    """`newest`, which belongs at `row`, under the frames of its episode before it."""
    if stacking.depth == 1:
        return stacking.start(newest)
    back, age = jnp.arange(stacking.depth - 1, 0, -1), newest.age[:, None]
    older = take(ring.frames, row[:, None] - jnp.minimum(back, age), env[:, None])
    if not stacking.repeat:
        older = select(back <= age, older, jax.tree.map(jnp.zeros_like, older))
    return with_content(newest, lambda old, new: jnp.concatenate([old, new[:, None]], axis=1), older, newest)


def _linked_windows(ring: Ring, links: Links, row: Int[Array, " batch"], n: int, stacking: Stacking) -> Window:
    path = linked_views.path_from(ring, links, row, n)
    stacks, intact = linked_views.stacks_along(ring, links, path, path.length[:, None] * jnp.arange(2), stacking)
    return Window(
        observation=jax.tree.map(lambda leaf: leaf[:, 0], stacks),
        action=take(ring.action, row, 0),
        rewards=linked_views.rewards_along(ring, path),
        length=path.length,
        terminated=path.ending == TERMINATED,
        next_observation=jax.tree.map(lambda leaf: leaf[:, 1], stacks),
        intact=intact,
        extras=take(ring.extras, row, 0),
    )
