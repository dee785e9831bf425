"""The views of `views.py` and `sequences.py`, for a ring whose streams advance apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie.replay.links import NO_ROW, Links
from reverie.replay.ring import CONTINUES, TERMINATED, Ring, take
from reverie.replay.stacks import Stacking, select, with_content
from reverie.spaces.data import Observation


class Path(NamedTuple):
    """Steps of one stream, up to an ending, its newest step or a horizon."""

    rows: Int[Array, "batch horizon+1"]
    length: Int[Array, " batch"]  # at least 1
    ending: Int[Array, " batch"]  # of its last step

    def row_at(self, offsets: Int[Array, "batch count"]) -> Int[Array, "batch count"]:
        """The last step stands in for those after it."""
        return jnp.take_along_axis(self.rows, jnp.minimum(offsets, self.length[:, None] - 1), axis=1)


def path_from(ring: Ring, links: Links, row: Int[Array, " batch"], horizon: int) -> Path:
    rows = links.ahead(row, horizon)
    endings = take(ring.ending, jnp.maximum(rows[:, :-1], 0), 0)
    stops = (endings != CONTINUES) | (rows[:, 1:] == NO_ROW)
    length = jnp.where(stops, jnp.arange(1, horizon + 1, dtype=jnp.int32), horizon).min(axis=1)
    return Path(rows, length, jnp.take_along_axis(endings, length[:, None] - 1, axis=1)[:, 0])


def rewards_along(ring: Ring, path: Path) -> Float[Array, "batch horizon"]:
    is_step = jnp.arange(path.rows.shape[1] - 1) < path.length[:, None]
    return jnp.where(is_step, take(ring.reward, jnp.maximum(path.rows[:, :-1], 0), 0), 0)


def stacks_along(
    ring: Ring, links: Links, path: Path, offsets: Int[Array, "batch count"], stacking: Stacking
) -> tuple[Observation, Bool[Array, " batch"]]:
    """The stacks `[batch, count]` after so many steps, at most the path's length; and whether all are still stored."""
    ending, step = path.ending[:, None], path.row_at(offsets)
    # A terminal state is not stored, so the one before stands in.
    is_after = (offsets >= path.length[:, None]) & (ending != TERMINATED)
    row = jnp.where(is_after, jnp.take_along_axis(path.rows, path.length[:, None], axis=1), step)
    successor = jax.tree.map(lambda kept: kept[links.stream[step % ring.rows]], links.successors)
    final = take(ring.finals, jnp.broadcast_to(jnp.maximum(ending - 1, 0), row.shape), 0)
    frames = select(row == NO_ROW, successor, take(ring.frames, jnp.maximum(row, 0), 0))
    frames = select(is_after & (ending > 0), final, frames)

    stacks, intact = with_content(frames, lambda new: new[:, :, None], frames), ring.is_intact(path.ending, 0)
    earlier, older = jnp.where(is_after, step, links.before(step, ring.written.rows)), frames
    for back in range(1, stacking.depth):
        exists = back <= frames.age
        intact &= ~(exists & (earlier == NO_ROW)).any(axis=1)
        padding = older if stacking.repeat else jax.tree.map(jnp.zeros_like, older)
        older = select(exists, take(ring.frames, jnp.maximum(earlier, 0), 0), padding)
        stacks = with_content(stacks, lambda old, new: jnp.concatenate([old[:, :, None], new], 2), older, stacks)
        earlier = links.before(earlier, ring.written.rows)
    return stacks, intact
