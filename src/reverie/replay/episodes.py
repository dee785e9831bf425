"""Replays whole episodes, latest step first, in batches of a fixed size.

Here an episode is what a return covers, so a lost life ends one. Steps are numbered as in `Ring.behind`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from reverie.replay import views
from reverie.replay.ring import CONTINUES, Ring
from reverie.replay.sampler import Batch, Sampler
from reverie.spaces.data import Observation, Transition


class Span(NamedTuple):
    """Consecutive steps of one environment or stream."""

    last: Int[Array, "*shape"]
    length: Int[Array, "*shape"]


class Episodes(NamedTuple):
    spans: Span  # a ring of the episodes that have ended, oldest first
    ended: Int[Array, ""]
    expired: Int[Array, ""]  # how many of them have lost even their last transition
    opened: Int[Array, " envs"]  # the first row of each open episode; for streams, its length so far

    def record(self, ends: Bool[Array, "time envs"], first_row: Int[Array, ""]) -> "Episodes":
        time, envs = ends.shape
        row = first_row + jnp.arange(time)[:, None]
        opened = jax.lax.cummax(jnp.concatenate([self.opened[None], jnp.where(ends, row + 1, 0)]))
        return self._with(ends, Span(row * envs + jnp.arange(envs), row + 1 - opened[:-1]), opened[-1])

    def record_streams(
        self, ends: Bool[Array, " time"], streams: Int[Array, " time"], first_row: Int[Array, ""]
    ) -> "Episodes":
        def count(lengths: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            is_end, stream = step
            length = lengths[stream] + 1
            return lengths.at[stream].set(jnp.where(is_end, 0, length)), length

        opened, lengths = jax.lax.scan(count, self.opened, (ends, streams))
        return self._with(ends, Span(first_row + jnp.arange(len(ends)), lengths), opened)

    def _with(self, ends: Bool[Array, "*steps"], new: Span, opened: Int[Array, " envs"]) -> "Episodes":
        slots, ended = len(self.spans.last), self.ended + jnp.cumsum(ends.ravel(), dtype=jnp.int32)
        slot = jnp.where(ends.ravel(), (ended - 1) % slots, slots)
        spans = jax.tree.map(lambda kept, own: kept.at[slot].set(own.ravel(), mode="drop"), self.spans, new)
        return Episodes(spans, ended[-1], self.expired, opened)

    def first_from(self, number: Int[Array, ""] | int) -> Int[Array, ""]:
        """How many episodes have expired, or ended before this transition. A binary search."""
        slots, count = len(self.spans.last), self.expired
        for stride in (2**power for power in reversed(range(slots.bit_length()))):
            is_before = (count + stride <= self.ended) & (self.spans.last[(count + stride - 1) % slots] < number)
            count += stride * is_before
        return count


class EpisodeReplay(NamedTuple):
    ring: Ring
    episodes: Episodes
    rest: Span  # of the episode being streamed

    def cut(self, which: Bool[Array, " envs"], final: Observation) -> "EpisodeReplay":
        ring, newest = self.ring.cut(which, final), self.ring.written.rows - 1
        ends = ring.truncations > self.ring.truncations
        return EpisodeReplay(ring, self.episodes.record(ends[None], newest), self.rest)


class Streamed(NamedTuple):
    batch: Batch
    is_end: Bool[Array, " batch"]  # else the step is the one before the step streamed last
    is_ready: Bool[Array, ""]  # False, with a meaningless batch, while no episode has ended


class EpisodeStream(eqx.Module):
    """Draws uniformly among ended episodes, so that every transition is replayed equally often."""

    sampler: Sampler
    discards: bool = eqx.field(static=True)  # drop the rest of an episode that only filled up a batch

    def empty(self, frame: Observation, extras: Any = None, factors: int = 0) -> EpisodeReplay:
        ring, zero = self.sampler.empty(frame, extras, factors).ring, jnp.int32(0)
        slots = jnp.zeros(ring.rows * ring.envs, jnp.int32)
        episodes = Episodes(Span(slots, slots), zero, zero, jnp.zeros(self.sampler.streams or ring.envs, jnp.int32))
        return EpisodeReplay(ring, episodes, Span(zero, zero))

    def add(self, replay: EpisodeReplay, block: Transition) -> EpisodeReplay:
        ring, episodes = replay.ring, replay.episodes
        leaving = self._first_valid_row(ring) + jnp.arange(len(block.action))
        expiring = (leaving >= 0)[:, None] & (ring.ending[leaving % ring.rows] != CONTINUES)
        episodes = episodes._replace(expired=episodes.expired + expiring.sum(dtype=jnp.int32))
        ends = block.terminated | block.truncated
        if ring.links is None:
            episodes = episodes.record(ends, ring.written.rows)
        else:
            episodes = episodes.record_streams(ends[:, 0], block.stream[:, 0], ring.written.rows)
        return EpisodeReplay(ring.write(block), episodes, replay.rest)

    def take(self, replay: EpisodeReplay, key: PRNGKeyArray, count: int) -> tuple[Streamed, EpisodeReplay]:
        """The next `count` steps: the rest of the present episode, then as many new ones as it takes."""
        ring, place, (drawn, is_ready) = replay.ring, jnp.arange(count), self.draw(replay, key, count)
        last, length = jax.tree.map(jnp.append, self._still_stored(ring, replay.rest), drawn)
        used = jnp.minimum(length, count)
        start = jnp.cumsum(used) - used
        span = (start[1:] <= place[:, None]).sum(axis=1)
        back = place - start[span]
        number, is_end = ring.behind(last[span], back), (span > 0) & (back == 0)

        goes_on = is_ready & ~(is_end[1:].any() & self.discards)
        rest = Span(ring.behind(number[-1], 1), jnp.where(goes_on, length[span[-1]] - back[-1] - 1, 0))
        is_stored, number = number >= 0, jnp.maximum(number, 0)
        window = views.windows(ring, number // ring.envs, number % ring.envs, 1, self.sampler.stacking)
        window = window._replace(intact=window.intact & is_stored)
        batch = Batch(window, window.intact.astype(jnp.float32), number % (ring.rows * ring.envs))
        return Streamed(batch, is_end, is_ready), replay._replace(rest=rest)

    def draw(self, replay: EpisodeReplay, key: PRNGKeyArray, count: int) -> tuple[Span, Bool[Array, ""]]:
        """Episodes that have ended, and whether there are any."""
        episodes = replay.episodes
        oldest = episodes.expired
        if replay.ring.final_rows is not None:
            oldest = episodes.first_from(replay.ring.first_whole_row * replay.ring.envs)
        eligible = episodes.ended - oldest
        offset = jax.random.bits(key, (count,), jnp.uint32) % jnp.maximum(eligible, 1).astype(jnp.uint32)
        slot = (oldest + offset.astype(jnp.int32)) % len(episodes.spans.last)
        last, length = self._still_stored(replay.ring, jax.tree.map(lambda kept: kept[slot], episodes.spans))
        return Span(last, jnp.maximum(length, 1)), eligible > 0

    def _still_stored(self, ring: Ring, span: Span) -> Span:
        stored = span.last // ring.envs - self._first_valid_row(ring) + 1
        return Span(span.last, jnp.maximum(jnp.minimum(span.length, stored), 0))

    def _first_valid_row(self, ring: Ring) -> Int[Array, ""]:
        """The oldest whose stack is still stored; negative until the ring is full."""
        return ring.written.rows - ring.rows + self.sampler.stacking.depth - 1
