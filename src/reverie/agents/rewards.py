"""Learns the scale of rewards and the range of returns from the data."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie.maths.moments import MAX_COUNT, Moments
from reverie.spaces.data import Transition

NORMALISED_CLIP = 10.0
RANGE_MARGIN = 0.25
# A reward counts in full once its like has come this many times. Until then it is clipped to OUTLIER_RATIO times
# what has, which at the default discount still outweighs any run of ordinary rewards.
RECURRENCES = 3
INCIDENT_STEPS = 500  # such rewards within this many steps of the first count as one time
OUTLIER_RATIO = 100.0
# Adam's steps jitter a value by about a hundredth, which must stay well below the (1 − γ) of a return that a wasted
# step costs. Otherwise the maximum over actions feeds on the jitter, and the greedy policy walks in circles.
MAGNIFIED_RETURN = 50.0


class RewardSize(NamedTuple):
    mean: Float[Array, ""]  # of |r| over non-zero rewards
    samples: Int[Array, ""]


class Peaks(NamedTuple):
    sizes: Float[Array, " recurrences"]  # the highest of the cycles' largest |r|, falling; 0 for none yet
    wait: Int[Array, ""]  # the steps that are left of an incident

    @property
    def limit(self) -> Float[Array, ""]:
        """The largest |r| that is believed."""
        return OUTLIER_RATIO * jnp.where(self.sizes > 0, self.sizes, jnp.inf).min()

    def update(self, rewards: Float[Array, "time envs"]) -> "Peaks":
        peak, above = jnp.abs(rewards).max(), jnp.append(jnp.inf, self.sizes[:-1])
        is_wild, wait = peak > self.limit, jnp.maximum(self.wait - rewards.size, 0)
        sizes = jnp.maximum(self.sizes, jnp.minimum(above, jnp.where(is_wild & (wait > 0), 0, peak)))
        return Peaks(sizes, jnp.where(is_wild & (wait == 0), INCIDENT_STEPS, wait))


class Extremes(NamedTuple):
    """The lowest and highest seen, zero included."""

    rewards: Float[Array, "2"]
    sums: Float[Array, "2"]  # running sums, and the means of clipped targets


class RewardStatistics(NamedTuple):
    """None for whatever the settings do not need."""

    size: RewardSize | None
    running_sum: Float[Array, " envs"] | None  # r + γ·(the sum before): a first guess at the size of returns
    sum_moments: Moments | None
    extremes: Extremes | None
    peaks: Peaks | None

    def portable(self) -> "RewardStatistics":
        """Without the running sums, which belong to one run's environments."""
        return self._replace(running_sum=None)

    def adopting(self, saved: "RewardStatistics") -> "RewardStatistics":
        return saved._replace(running_sum=self.running_sum)


class RewardScaler(eqx.Module):
    """Turns raw rewards into those learned from. Replay keeps raw ones, so old data follows the scale."""

    mode: str = eqx.field(static=True)
    tracks_range: bool = eqx.field(static=True)

    def start(self, envs: int) -> RewardStatistics:
        normalises, pair = self.mode == "normalise", jnp.zeros(2, jnp.float32)
        scales, tracks_range = self.mode in ("scale", "magnify"), self.tracks_range or self.mode == "magnify"
        peaks = Peaks(jnp.zeros(RECURRENCES, jnp.float32), jnp.int32(0))
        return RewardStatistics(
            size=RewardSize(jnp.float32(1), jnp.int32(0)) if scales else None,
            running_sum=jnp.zeros(envs, jnp.float32) if normalises or tracks_range else None,
            sum_moments=Moments.start(()) if normalises else None,
            extremes=Extremes(pair, pair) if tracks_range else None,
            peaks=peaks if normalises or scales else None,
        )

    def update(self, old: RewardStatistics, block: Transition, gamma: Float[Array, ""]) -> RewardStatistics:
        old = self._with_peak(old, block.reward)
        rewards = self._shaped(old, block.reward)
        size = old.size and _with_sizes(old.size, rewards)
        if old.running_sum is None:
            return old._replace(size=size)
        # Values bootstrap through a time limit, so the sum runs on through it too; undiscounted, it cannot.
        ends = block.terminated | (block.truncated & (gamma == 1))
        running_sum, sums = _running_sums(old.running_sum, rewards, ends, block.stream, gamma)
        extremes = old.extremes and Extremes(_widened(old.extremes.rewards, rewards), _widened(old.extremes.sums, sums))
        moments = old.sum_moments and old.sum_moments.update(sums.ravel())
        return RewardStatistics(size, running_sum, moments, extremes, old.peaks)

    def include(self, old: RewardStatistics, targets: Float[Array, "..."]) -> RewardStatistics:
        """Widens the range to these expected returns, which running sums miss when a cost precedes its payoff."""
        if old.extremes is None:
            return old
        return old._replace(extremes=old.extremes._replace(sums=_widened(old.extremes.sums, targets * self.unit(old))))

    def unit(self, statistics: RewardStatistics) -> Float[Array, ""]:
        """The raw reward that the agent counts as 1."""
        if statistics.sum_moments is not None:
            # Sums that never vary have no deviation to divide by.
            moments = statistics.sum_moments
            deviation = jnp.maximum(jnp.sqrt(moments.variance), jnp.abs(moments.mean) / NORMALISED_CLIP)
            return jnp.where(deviation > 0, deviation, 1)
        if statistics.size is None:
            return jnp.float32(1)
        if self.mode == "magnify" and statistics.extremes is not None:
            largest = jnp.abs(statistics.extremes.sums).max()
            return jnp.minimum(statistics.size.mean, jnp.where(largest > 0, largest / MAGNIFIED_RETURN, 1))
        return statistics.size.mean

    def __call__(self, statistics: RewardStatistics, rewards: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        scaled = self._shaped(statistics, rewards) / self.unit(statistics)
        return jnp.clip(scaled, -NORMALISED_CLIP, NORMALISED_CLIP) if self.mode == "normalise" else scaled

    def _shaped(self, statistics: RewardStatistics, rewards: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.mode == "sign":
            return jnp.sign(rewards)
        if self.mode == "clip":
            return jnp.clip(rewards, -1, 1)
        peaks = statistics.peaks
        return rewards if peaks is None else jnp.clip(rewards, -peaks.limit, peaks.limit)

    def _with_peak(self, old: RewardStatistics, rewards: Float[Array, "time envs"]) -> RewardStatistics:
        if old.peaks is None:
            return old
        peaks = old.peaks.update(rewards)
        # The first reward has to be believed. If it now looks like an outlier, all that it went into starts again.
        is_spoiled = (old.peaks.sizes[1] == 0) & (old.peaks.sizes[0] > peaks.limit)
        fresh, new = (
            self.start(0 if old.running_sum is None else len(old.running_sum))._replace(peaks=peaks),
            old._replace(peaks=peaks),
        )
        return jax.tree.map(lambda first, kept: jnp.where(is_spoiled, first, kept), fresh, new)  # type: ignore[no-any-return]


def return_range(extremes: Extremes, gamma: Float[Array, ""]) -> Float[Array, "2"]:
    """The sums seen plus a margin, within what the rewards seen could ever add up to. In raw units."""
    low, high = _widened(extremes.sums, extremes.rewards)
    margin = RANGE_MARGIN * (high - low)
    possible = extremes.rewards / jnp.maximum(1 - gamma, 1e-9)
    low, high = jnp.maximum(low - margin, possible[0]), jnp.minimum(high + margin, possible[1])
    return jnp.stack([low, jnp.where(high > low, high, 1)])


def _with_sizes(size: RewardSize, rewards: Float[Array, "time envs"]) -> RewardSize:
    new = (rewards != 0).sum(dtype=jnp.int32)
    total = jnp.maximum(size.samples + new, 1)
    mean = jnp.abs(rewards).sum() / total + (1 - new / total) * size.mean
    return RewardSize(mean, jnp.minimum(size.samples + new, MAX_COUNT))


def _running_sums(
    start: Float[Array, " envs"],
    rewards: Float[Array, "time envs"],
    ends: Bool[Array, "time envs"],
    streams: Int[Array, "time envs"] | None,
    gamma: Float[Array, ""],
) -> tuple[Float[Array, " envs"], Float[Array, "time envs"]]:
    def add(sums: Array, row: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
        reward, is_end, stream = row
        total = gamma * (sums if stream is None else sums[stream]) + reward
        kept = jnp.where(is_end, 0, total)
        return kept if stream is None else sums.at[stream].set(kept), total

    return jax.lax.scan(add, start, (rewards, ends, streams))


def _widened(extremes: Float[Array, "2"], values: Float[Array, "..."]) -> Float[Array, "2"]:
    return jnp.stack([jnp.minimum(extremes[0], values.min()), jnp.maximum(extremes[1], values.max())])
