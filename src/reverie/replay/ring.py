"""The ring `[time, env]` that stores each frame once.

A step's successor is the next row. After a truncation that row starts a new episode, so the true final
observation goes to a side ring, `finals`. Where that is the shorter ring and fills first, the rows before its oldest
frame leave the replay too. Without their truncations, they would make episodes seem likelier to terminate.

Where streams advance apart there is one column, and `links` say which row comes next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie.replay.links import Links
from reverie.spaces.data import Observation, Transition

CONTINUES, TERMINATED = 0, -1


class Cursor(NamedTuple):
    """A count that is the same for all seeds. Loops keep it out of `vmap`, so writes stay slices."""

    rows: Int[Array, ""]


class Ring(NamedTuple):
    frames: Observation  # [rows, envs, ...]
    action: Int[Array, "rows envs *factors"]
    reward: Float[Array, "rows envs"]
    ending: Int[Array, "rows envs"]  # CONTINUES, TERMINATED, or k > 0 for this environment's k-th truncation
    extras: Any
    finals: Observation  # [slots, envs, ...]; the k-th truncation is in slot (k - 1) % slots
    final_rows: Int[Array, "slots envs"] | None  # where each was truncated; None if there is a slot for every row
    truncations: Int[Array, " envs"]
    written: Cursor
    links: Links | None = None

    @staticmethod
    def empty(
        frame: Observation, extras: Any, rows: int, envs: int, slots: int, factors: int = 0, streams: int | None = None
    ) -> "Ring":
        """A ring for records shaped like `frame` and `extras`. Blocks written to it must divide `rows`."""

        def zeros(example: Any, length: int) -> Any:
            return jax.tree.map(lambda leaf: jnp.zeros((length, envs, *leaf.shape), leaf.dtype), example)

        integer = jnp.int32(0)
        return Ring(
            frames=zeros(frame, rows),
            action=zeros(jnp.zeros(factors, jnp.int32) if factors else integer, rows),
            reward=zeros(jnp.float32(0), rows),
            ending=zeros(integer, rows),
            extras=zeros(extras, rows),
            finals=zeros(frame, slots),
            final_rows=zeros(integer, slots) if slots < rows else None,
            truncations=jnp.zeros(envs, jnp.int32),
            written=Cursor(integer),
            links=None if streams is None else Links.empty(frame, rows, streams),
        )

    @property
    def rows(self) -> int:
        return self.action.shape[0]

    @property
    def envs(self) -> int:
        return self.action.shape[1]

    @property
    def slots(self) -> int:
        return int(self.finals.age.shape[0])

    @property
    def first_whole_row(self) -> Int[Array, ""] | int:
        """From this absolute row on, every truncation still has its final frame."""
        if self.final_rows is None:
            return 0
        oldest = self.final_rows[self.truncations % self.slots, jnp.arange(self.envs)]
        return jnp.where(self.truncations > self.slots, oldest, 0).max()

    def is_intact(self, ending: Int[Array, " batch"], env: Int[Array, " batch"] | int) -> Bool[Array, " batch"]:
        """False for a truncation whose final frame newer ones have overwritten."""
        return (ending <= 0) | (ending > self.truncations[env] - self.slots)

    def behind(self, number: Int[Array, "*batch"], steps: Int[Array, "*batch"] | int) -> Int[Array, "*batch"]:
        """So many steps earlier in the same episode; negative if a link has been overwritten.

        A transition's number is its absolute row times the number of environments, plus its environment.
        """
        if self.links is None:
            return number - steps * self.envs
        return self.links.behind(number, jnp.asarray(steps), self.written.rows)

    def write(self, block: Transition) -> "Ring":
        """Appends transitions shaped `[time, env]`."""
        length = len(block.action)
        assert self.rows % length == 0 and length <= self.slots, "a block must not wrap around"
        start = self.written.rows % self.rows
        ring, ending = self._keep_finals(block.truncated, block.next_observation, self.written.rows)
        ending = jnp.where(block.terminated, TERMINATED, ending)
        frames, action, reward, ending, extras = jax.tree.map(
            lambda stored, new: jax.lax.dynamic_update_slice_in_dim(
                stored, new, start, axis=0, allow_negative_indices=False
            ),
            (self.frames, self.action, self.reward, self.ending, self.extras),
            (block.observation, block.action, block.reward, ending, block.extras),
        )
        written = Cursor(self.written.rows + length)
        links = self.links and self.links.write(block, self.written.rows)
        return ring._replace(
            frames=frames, action=action, reward=reward, ending=ending, extras=extras, written=written, links=links
        )

    def cut(self, which: Bool[Array, " envs"], final: Observation) -> "Ring":
        """Truncates the open episodes of `which` at the newest row, with `final` as their last frames."""
        assert self.links is None, "a stream marks its own last step as truncated"
        newest = (self.written.rows - 1) % self.rows
        is_open = which & (self.ending[newest] == CONTINUES) & (self.written.rows > 0)
        frames = jax.tree.map(lambda leaf: leaf[None], final)
        ring, ending = self._keep_finals(is_open[None], frames, self.written.rows - 1)
        return ring._replace(ending=self.ending.at[newest].add(ending[0]))

    def _keep_finals(
        self, truncated: Bool[Array, "time envs"], frames: Observation, first_row: Int[Array, ""]
    ) -> tuple["Ring", Int[Array, "time envs"]]:
        length = len(truncated)
        counts = self.truncations + (jnp.tri(length, dtype=bool)[..., None] & truncated).sum(1, jnp.int32)
        slot = jnp.where(truncated, (counts - 1) % self.slots, self.slots)

        def store(kept: Array, new: Array) -> Array:
            return kept.at[slot, jnp.arange(self.envs)].set(new, mode="drop")

        ring = self._replace(finals=jax.tree.map(store, self.finals, frames), truncations=counts[-1])
        if self.final_rows is not None:
            ring = ring._replace(final_rows=store(self.final_rows, first_row + jnp.arange(length)[:, None]))
        return ring, jnp.where(truncated, counts, CONTINUES)


def take(stored: Any, row: Int[Array, "*batch"], env: Int[Array, "*#batch"] | int) -> Any:
    def of_one(array: Array) -> Array:
        rows, envs = array.shape[:2]
        index = jax.lax.rem(row, rows) * envs + env
        flat = array.reshape(rows * envs, *array.shape[2:])
        return flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(of_one, stored)
