"""Prioritized replay (arXiv 1511.05952)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.replay import trees
from reverie.replay.config import ReplayConfig


class Priorities(NamedTuple):
    """Each slot's mass, priority^ω; zero for a slot that cannot be sampled."""

    sums: trees.Tree
    minima: trees.Tree | None  # only kept for settings that need them
    maxima: trees.Tree | None
    peak: Float[Array, ""]  # the largest mass ever stored

    @staticmethod
    def empty(slots: int, config: ReplayConfig) -> "Priorities":
        return Priorities(
            sums=trees.build(slots, 0),
            minima=trees.build(slots, jnp.inf) if config.importance_scale == "buffer" else None,
            maxima=trees.build(slots, 0) if config.first_priority == "stored" else None,
            peak=jnp.float32(1),
        )

    @property
    def filled(self) -> Int[Array, ""]:
        """Of the slots that can be sampled. It reads them all."""
        return (self.sums[-1].ravel() > 0).sum(dtype=jnp.int32)

    def admit(self, index: Int[Array, " n"], usable: Bool[Array, " n"]) -> "Priorities":
        """Gives usable slots the mass of a new transition, and takes the others out."""
        largest = self.peak if self.maxima is None else self.maxima[0].max()
        return self._assign(index, jnp.where(usable, jnp.where(largest > 0, largest, 1), 0))

    def rewrite(self, index: Int[Array, " n"], masses: Float[Array, " n"]) -> "Priorities":
        return self._assign(index, masses)._replace(peak=jnp.maximum(self.peak, masses.max()))

    def sample(
        self, key: PRNGKeyArray, count: int, stored: Int[Array, ""], beta: Float[Array, ""], config: ReplayConfig
    ) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
        """Slots in proportion to their masses, and their importance weights."""
        fractions = jax.random.uniform(key, (count,), jnp.float32)
        if config.stratified:
            fractions = (jnp.arange(count) + fractions) / count
        index, masses = trees.find(self.sums, fractions)
        # (stored·P)^-β. Over the largest such weight, the count and the total cancel.
        if config.importance_scale == "mean":
            unit = self.sums[0].sum() / stored
        else:
            unit = masses.min() if self.minima is None else self.minima[0].min()
        return index, (unit / masses) ** beta

    def _assign(self, index: Int[Array, " n"], masses: Float[Array, " n"]) -> "Priorities":
        positive = jnp.where(masses > 0, masses, jnp.inf)
        return self._replace(
            sums=trees.assign_sums(self.sums, index, masses),
            minima=self.minima and trees.assign(self.minima, index, positive, jnp.min),
            maxima=self.maxima and trees.assign(self.maxima, index, masses, jnp.max),
        )
