"""Where a histogram's atoms lie: on a range that is fixed in the environment's units, or that follows the data."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from reverie.agents.rewards import RewardScaler, RewardStatistics, return_range
from reverie.agents.value.distributions import Distribution, Histogram, Support, Target
from reverie.agents.value.targets import Targets

SATURATED = 0.25  # a target that loses this much of its mass widens a support that follows the data


class Supports(NamedTuple):
    """Any other distribution has the support None."""

    distribution: Distribution
    reward_scaler: RewardScaler
    targets: Targets

    def online(self, rewards: RewardStatistics) -> Support:
        if not isinstance(self.distribution, Histogram):
            return None
        unit = self.reward_scaler.unit(rewards)
        if self.distribution.config.support or rewards.extremes is None:
            return jnp.array(self.distribution.config.support, jnp.float32) / unit
        support = return_range(rewards.extremes, self.targets.gamma) / unit
        # Munchausen's bonus takes the values of poor actions below any real return.
        munchausen = self.targets.munchausen
        return support if munchausen is None else support.at[0].add(munchausen.scale * munchausen.floor)

    def target(self, copied: Support, online: Support, updates: Int[Array, ""]) -> Support:
        """A target network keeps the support that it was copied with, unless that is fixed."""
        if copied is None or online is None or self.distribution.config.support:
            return online
        return jnp.where(updates > 0, copied, online)

    def widened(self, rewards: RewardStatistics, targets: Target) -> RewardStatistics:
        """The statistics from which the next support reaches the targets that this one clipped."""
        if targets.clipped is None or self.distribution.config.support:
            return rewards
        return self.reward_scaler.include(rewards, jnp.where(targets.clipped > SATURATED, targets.mean, 0))
