"""Joins each stream's steps in a ring that takes them in their order of arrival.

The ring then has one column, so a busy stream gets as much room as it needs and an idle one takes none.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from reverie.spaces.data import Observation, Transition

NO_ROW = -1
UNROLLED = 8  # steps of a walk that are compiled in a line


class Links(NamedTuple):
    """Rows are absolute: they count on past the wrap."""

    stream: Int[Array, " rows"]
    previous: Int[Array, " rows"]  # NO_ROW at an episode's start
    following: Int[Array, " rows"]  # NO_ROW at its end, and at a stream's newest step
    newest: Int[Array, " streams"]
    successors: Observation  # [streams]: the frame after each one's newest step

    @staticmethod
    def empty(frame: Observation, rows: int, streams: int) -> "Links":
        nowhere = jnp.full(rows, NO_ROW, jnp.int32)
        successors = jax.tree.map(lambda leaf: jnp.zeros((streams, *leaf.shape), leaf.dtype), frame)
        return Links(jnp.zeros(rows, jnp.int32), nowhere, nowhere, jnp.full(streams, NO_ROW, jnp.int32), successors)

    def write(self, block: Transition, first_row: Int[Array, ""]) -> "Links":
        """`block` is shaped `[time, 1]`. A stream's episode must have ended before its next begins."""
        stream, rows = block.stream[:, 0], len(self.stream)
        row = first_row + jnp.arange(len(stream), dtype=jnp.int32)
        newest, before = jax.lax.scan(
            lambda newest, step: (newest.at[step[0]].set(step[1]), newest[step[0]]), self.newest, (stream, row)
        )
        previous = jnp.where(block.observation.age[:, 0] > 0, before, NO_ROW)
        is_stored = previous >= jnp.maximum(row[-1] + 1 - rows, 0)
        following = self.following.at[row % rows].set(NO_ROW)
        # Only a stream's last step in the block, because a scatter may write repeated indices in any order.
        last = jnp.where(newest[stream] == row, stream, len(newest))
        return Links(
            self.stream.at[row % rows].set(stream),
            self.previous.at[row % rows].set(previous),
            following.at[jnp.where(is_stored, previous % rows, rows)].set(row, mode="drop"),
            newest,
            jax.tree.map(
                lambda kept, new: kept.at[last].set(new[:, 0], mode="drop"), self.successors, block.next_observation
            ),
        )

    def ahead(self, row: Int[Array, " batch"], count: int) -> Int[Array, "batch count+1"]:
        """`row` and the steps after it; NO_ROW where there are no more."""

        def step(row: Array, _: None) -> tuple[Array, Array]:
            return (jnp.where(row == NO_ROW, NO_ROW, self.following[row % len(self.stream)]),) * 2

        return jnp.concatenate([row[None], jax.lax.scan(step, row, length=count, unroll=UNROLLED)[1]]).T

    def before(self, row: Int[Array, "*batch"], written: Int[Array, ""]) -> Int[Array, "*batch"]:
        """NO_ROW if there is no such step, or it has been overwritten."""
        previous = self.previous[row % len(self.stream)]
        return jnp.where((row == NO_ROW) | (previous < written - len(self.stream)), NO_ROW, previous)

    def behind(
        self, row: Int[Array, "*batch"], count: Int[Array, "*batch"], written: Int[Array, ""]
    ) -> Int[Array, "*batch"]:
        def step(index: Array, row: Array) -> Array:
            return jnp.where(index < count, self.before(row, written), row)

        row = jnp.where(row < written - len(self.stream), NO_ROW, row)
        return jax.lax.fori_loop(0, count.max(), step, row)  # type: ignore[no-any-return]
