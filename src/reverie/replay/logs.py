"""A log as a filled ring."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from reverie.replay import views
from reverie.replay.ring import Cursor, Ring
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Log


def drawn_rows(log: Log, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
    return log.steps[jax.random.randint(key, (count,), 0, len(log.steps), jnp.int32)]  # type: ignore[no-any-return]


def windows_at(log: Log, row: Int[Array, " batch"], stacking: Stacking) -> views.Window:
    """Of one step. A truncated episode's last observation is a row like any other, so the ring has no truncations."""
    frames, *columns = jax.tree.map(lambda leaf: leaf[:, None], (log.frames, log.action, log.reward, log.ending))
    finals = jax.tree.map(lambda leaf: leaf[:1], frames)
    ring = Ring(frames, *columns, {}, finals, None, jnp.zeros(1, jnp.int32), Cursor(jnp.int32(len(log.reward))))  # type: ignore[call-arg, arg-type]
    return views.windows(ring, row, jnp.zeros_like(row), 1, stacking)
