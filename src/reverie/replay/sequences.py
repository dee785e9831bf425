"""Draws runs of consecutive steps, some from the whole replay and some from its newest rows."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.replay import linked_views, views
from reverie.replay.episodes import EpisodeReplay, EpisodeStream
from reverie.replay.links import Links
from reverie.replay.ring import CONTINUES, TERMINATED, Ring, take
from reverie.replay.stacks import Stacking, select
from reverie.spaces.data import Observation


class Sequences(NamedTuple):
    """Each stops at its episode's end, at the newest row, or at the horizon. Later entries mean nothing."""

    observation: Observation  # [batch, steps + 1]; with a longer horizon, one more for where it stops
    action: Int[Array, "batch steps *factors"]
    rewards: Float[Array, "batch horizon"]
    extras: Any  # [batch, steps]
    length: Int[Array, " batch"]  # steps until it stops
    terminated: Bool[Array, " batch"]
    intact: Bool[Array, " batch"]  # False if a frame that it needs has been overwritten
    is_growing: Bool[Array, " batch"] | bool = False  # it stops only because the next step has not come yet


class SequenceSampler(eqx.Module):
    store: EpisodeStream
    steps: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)  # how far rewards are read
    recent_steps: int = eqx.field(static=True)
    by_episode: bool = eqx.field(static=True)  # draw an episode first, which favours the steps of short ones

    def sample(self, replay: EpisodeReplay, key: PRNGKeyArray, replayed: int, recent: int) -> Sequences:
        ring, stacking, (place_key, episode_key) = replay.ring, self.store.sampler.stacking, jax.random.split(key)
        first, end = views.window_starts(ring, 1, stacking)
        newest = jnp.maximum(first, end - max(self.recent_steps // ring.envs, 1))
        lowest = jnp.where(jnp.arange(replayed + recent) < replayed, first, newest)
        bits = jax.random.bits(place_key, lowest.shape, jnp.uint32)
        number = lowest * ring.envs + (bits % ((end - lowest) * ring.envs).astype(jnp.uint32)).astype(jnp.int32)
        if self.by_episode and replayed:
            spans, is_ready = self.store.draw(replay, episode_key, replayed)
            back = (bits[:replayed] % spans.length.astype(jnp.uint32)).astype(jnp.int32)
            drawn = ring.behind(spans.last, back)
            number = number.at[:replayed].set(jnp.where(is_ready & (drawn >= 0), drawn, number[:replayed]))
        return sequences_at(ring, number // ring.envs, number % ring.envs, self.steps, self.horizon, stacking)


def sequences_at(
    ring: Ring, row: Int[Array, " batch"], env: Int[Array, " batch"], steps: int, horizon: int, stacking: Stacking
) -> Sequences:
    if ring.links is not None:
        return _linked_sequences(ring, ring.links, row, steps, horizon, stacking)
    return sequences(ring, row, env, steps, horizon, stacking)


def sequences(
    ring: Ring, row: Int[Array, " batch"], env: Int[Array, " batch"], steps: int, horizon: int, stacking: Stacking
) -> Sequences:
    time, column = jnp.arange(horizon), env[:, None]
    ahead, written = row[:, None] + time, ring.written.rows
    endings = jnp.where(ahead < written, take(ring.ending, ahead, column), CONTINUES)
    to_end = jnp.where(endings != CONTINUES, time + 1, horizon + 1).min(axis=1)
    # An open episode's newest step has no successor yet.
    length = jnp.where(to_end <= horizon, to_end, jnp.minimum(written - 1 - row, horizon))
    ending = jnp.where(time + 1 == to_end[:, None], endings, 0).sum(axis=1)

    offsets = _state_offsets(length, steps, horizon)
    is_last = offsets == length[:, None]
    # A terminal state is not stored, and the row after it may be unwritten, so the one before stands in.
    rows = (row[:, None] + offsets - (is_last & (ending == TERMINATED)[:, None])).ravel()
    envs, final = jnp.repeat(env, offsets.shape[1]), jnp.repeat(jnp.maximum(ending - 1, 0), offsets.shape[1])
    is_final = (is_last & (ending > 0)[:, None]).ravel()
    frames = select(is_final, take(ring.finals, final, envs), take(ring.frames, rows, envs))
    stacks = views.stacked(ring, frames, rows, envs, stacking)
    inside = row[:, None] + jnp.minimum(time[:steps], length[:, None] - 1)
    return Sequences(
        observation=jax.tree.map(lambda leaf: leaf.reshape(*offsets.shape, *leaf.shape[1:]), stacks),
        action=take(ring.action, inside, column),
        rewards=jnp.where(time < length[:, None], take(ring.reward, ahead, column), 0),
        extras=take(ring.extras, inside, column),
        length=length,
        terminated=ending == TERMINATED,
        intact=ring.is_intact(ending, env),
        is_growing=(ending == CONTINUES) & (length < horizon),
    )


def _linked_sequences(
    ring: Ring, links: Links, row: Int[Array, " batch"], steps: int, horizon: int, stacking: Stacking
) -> Sequences:
    path = linked_views.path_from(ring, links, row, horizon)
    offsets = _state_offsets(path.length, steps, horizon)
    (stacks, intact), inside = (
        linked_views.stacks_along(ring, links, path, offsets, stacking),
        path.row_at(offsets[:, :steps]),
    )
    return Sequences(
        observation=stacks,
        action=take(ring.action, inside, 0),
        rewards=linked_views.rewards_along(ring, path),
        extras=take(ring.extras, inside, 0),
        length=path.length,
        terminated=path.ending == TERMINATED,
        intact=intact,
        is_growing=(path.ending == CONTINUES) & (path.length < horizon),
    )


def _state_offsets(length: Int[Array, " batch"], steps: int, horizon: int) -> Int[Array, "batch states"]:
    offsets = jnp.arange(steps + 1) if horizon == steps else jnp.append(jnp.arange(steps + 1), horizon)
    return jnp.minimum(offsets, length[:, None])
