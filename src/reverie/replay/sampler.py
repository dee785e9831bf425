"""Stores transitions and draws n-step windows, uniformly or by priority."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.errors import InputError
from reverie.maths.piecewise import Piecewise
from reverie.replay import views
from reverie.replay.config import ReplayConfig
from reverie.replay.priorities import Priorities
from reverie.replay.ring import Ring
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Observation, Transition

# Up to this size every row has room for a final frame. Larger replays keep one for each ROWS_PER_FINAL rows.
FINALS_BYTES = 128 * 2**20
ROWS_PER_FINAL = 64
HUGE_BYTES = 2**32  # from here on memory is scarce, and they keep no more than that


class Replay(NamedTuple):
    ring: Ring
    priorities: Priorities | None

    def cut(self, which: Bool[Array, " envs"], final: Observation) -> "Replay":
        return self._replace(ring=self.ring.cut(which, final))


class Batch(NamedTuple):
    window: views.Window
    weight: Float[Array, " batch"]  # multiplies each example's loss
    slot: Int[Array, " batch"]


class Sampler(eqx.Module):
    """The rules of a replay; `Replay` is its state. Transitions come in blocks `[block_rows, envs]`.

    With `streams`, `envs` is 1 and each transition names its stream.
    """

    config: ReplayConfig = eqx.field(static=True)
    stacking: Stacking = eqx.field(static=True)
    n_step: int = eqx.field(static=True)
    envs: int = eqx.field(static=True)
    block_rows: int = eqx.field(static=True)
    streams: int | None = eqx.field(static=True)
    beta: Piecewise

    def __init__(
        self,
        config: ReplayConfig,
        stacking: Stacking,
        n_step: int,
        envs: int,
        block_rows: int,
        streams: int | None = None,
    ) -> None:
        self.config, self.stacking, self.n_step = config, stacking, n_step
        self.envs, self.block_rows, self.streams = envs, block_rows, streams
        self.beta = Piecewise.of(config.importance_exponent)
        needed = (block_rows + n_step + stacking.depth) * envs
        if streams is not None and config.capacity < (least := needed + 2 * (stacking.depth - 1) * streams):
            raise InputError(
                f"replay.capacity = {config.capacity:,} cannot hold one cycle and the frame stacks of "
                f"{streams:,} stream(s). Raise it to at least {least:,}."
            )
        if config.capacity < needed:
            raise InputError(
                f"replay.capacity = {config.capacity} cannot hold one cycle and one {n_step}-step window "
                f"of {envs} environment(s). Raise it to at least {needed}."
            )

    def empty(self, frame: Observation, extras: Any = None, factors: int = 0) -> Replay:
        """`extras` is one example. `factors` is how many choices make an action, for an agent that is `factored`."""
        rows = -(-self.config.capacity // (self.envs * self.block_rows)) * self.block_rows
        row_bytes = self.envs * sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(frame))
        spare = FINALS_BYTES if rows * row_bytes < HUGE_BYTES else 0
        slots = min(rows, max(spare // row_bytes, rows // ROWS_PER_FINAL, self.block_rows))
        priorities = Priorities.empty(rows * self.envs, self.config) if self.config.prioritized else None
        return Replay(Ring.empty(frame, extras, rows, self.envs, slots, factors, self.streams), priorities)

    def add(self, replay: Replay, block: Transition, only_where: str | None = None) -> Replay:
        """`only_where` names an extra that flags the transitions which priorities may draw."""
        ring = replay.ring.write(block)
        if replay.priorities is None:
            return Replay(ring, None)
        offsets = jnp.arange(-self._incomplete_rows, self.block_rows + self._broken_rows)
        row = replay.ring.written.rows + offsets
        usable = (row >= 0) & (offsets < self.block_rows - self._incomplete_rows)
        slot = (row % ring.rows)[:, None] * ring.envs + jnp.arange(ring.envs)
        usable = jnp.repeat(usable, ring.envs)
        usable &= True if only_where is None else ring.extras[only_where][row % ring.rows].ravel()
        return Replay(ring, replay.priorities.admit(slot.reshape(-1), usable))

    def sample(self, replay: Replay, key: PRNGKeyArray, count: int, step: Int[Array, ""]) -> Batch:
        ring = replay.ring
        first, end = views.window_starts(ring, self.n_step, self.stacking)
        if replay.priorities is None:
            # The remainder's bias is below capacity / 2^32; `randint` would draw twice the bits to avoid it.
            choices = ((end - first) * ring.envs).astype(jnp.uint32)
            offset = jax.lax.rem(jax.random.bits(key, (count,), jnp.uint32), choices).astype(jnp.int32)
            slot = jax.lax.rem(first % ring.rows * ring.envs + offset, ring.rows * ring.envs)
            weight = jnp.ones(count, jnp.float32)
        else:
            # `add` clears the way for the cursor already as it nears the end of its first lap.
            admitted = end - jnp.maximum(first, ring.written.rows - ring.rows + self._broken_rows)
            slot, weight = replay.priorities.sample(key, count, admitted * ring.envs, self.beta.at(step), self.config)
        window = self.windows(replay, slot, self.n_step)
        if ring.final_rows is None and ring.links is None:
            return Batch(window, weight, slot)
        # Priorities may draw a row that has left with its final frames. That takes it out of their tree.
        intact = window.intact & ((slot // ring.envs - first) % ring.rows < end - first)
        return Batch(window._replace(intact=intact), weight * intact, slot)

    def newest(self, replay: Replay) -> Batch:
        """The windows that the last block completed. Those from before the first step are not intact."""
        ring, count = replay.ring, self.block_rows * self.envs
        row = ring.written.rows - self.block_rows - self._incomplete_rows + jnp.arange(count) // self.envs
        slot = row % ring.rows * self.envs + jnp.arange(count) % self.envs
        window = self.windows(replay, slot, self.n_step)
        return Batch(window._replace(intact=window.intact & (row >= 0)), jnp.ones(count, jnp.float32), slot)

    def windows(self, replay: Replay, slot: Int[Array, " batch"], n: int) -> views.Window:
        # One lap on, so that rows looked up behind this one are not negative.
        row, env = jax.lax.div(slot, self.envs) + replay.ring.rows, jax.lax.rem(slot, self.envs)
        return views.windows(replay.ring, row, env, n, self.stacking)

    def reprioritise(self, replay: Replay, batch: Batch, errors: Float[Array, " batch"]) -> Replay:
        if replay.priorities is None:
            return replay
        masses = jnp.where(batch.window.intact, self.masses(errors), 0)
        return replay._replace(priorities=replay.priorities.rewrite(batch.slot, masses))

    def masses(self, errors: Float[Array, " batch"]) -> Float[Array, " batch"]:
        priority = jnp.maximum(errors, 0) + self.config.priority_offset
        if self.config.priority_cap is not None:
            priority = jnp.minimum(priority, self.config.priority_cap)
        return priority**self.config.priority_exponent  # type: ignore[no-any-return]

    @property
    def _incomplete_rows(self) -> int:
        """Just behind the cursor, whose windows wait for later steps."""
        return self.n_step if self.streams is None else 0

    @property
    def _broken_rows(self) -> int:
        """Just ahead of it, whose stacks it has overwritten."""
        return self.stacking.depth - 1 if self.streams is None else 0
