"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# The count stops here rather than overflow; by then one sample no longer moves a float32.
MAX_COUNT = 2**30


class Moments(NamedTuple):
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    samples: Int[Array, ""]

    @staticmethod
    def start(shape: tuple[int, ...]) -> "Moments":
        return Moments(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.int32(0))

    def update(self, batch: Float[Array, "batch *shape"]) -> "Moments":
        """Merges a batch in (Chan's parallel algorithm)."""
        total = self.samples + len(batch)
        share = len(batch) / total.astype(jnp.float32)
        shift = batch.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(axis=0)
        return Moments(self.mean + share * shift, variance, jnp.minimum(total, MAX_COUNT))

    def update_where(self, batch: Float[Array, " batch"], counts: Bool[Array, " batch"], first: float) -> "Moments":
        """Merges in the numbers that count. The starting moments weigh as much as `first` samples."""
        count = counts.sum(dtype=jnp.int32)
        share, weights = count / (self.samples + count + first), counts / jnp.maximum(count, 1)
        mean = (weights * batch).sum()
        shift, spread = mean - self.mean, (weights * (batch - mean) ** 2).sum()
        rest = (self.samples + first) / (self.samples + count + first)  # 1 - share, without its rounding
        variance = rest * (self.variance + share * shift**2) + share * spread
        return Moments(self.mean + share * shift, variance, jnp.minimum(self.samples + count, MAX_COUNT))

    @property
    def deviation(self) -> Float[Array, "*shape"]:
        # The relative floor keeps the rounding error of a large constant from looking like a signal.
        return jnp.sqrt(self.variance + (1e-5 * self.mean) ** 2 + 1e-16)
