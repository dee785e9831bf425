"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# The count stops here rather than overflow; by then one sample no longer moves a float32.
MAX_COUNT = 2**30
TRIAL_SAMPLES = 100
RESOLUTION = 1e-5  # as a share of the mean: a smaller deviation is rounding error


class Moments(NamedTuple):
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    samples: Int[Array, ""]

    @staticmethod
    def start(shape: tuple[int, ...]) -> "Moments":
        return Moments(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.int32(0))

    def update(self, batch: Float[Array, "batch *shape"], counts: Bool[Array, " batch"] | None = None) -> "Moments":
        """Merges a batch in (Chan's parallel algorithm). With `counts`, which must flag a row, those stand for all."""
        total = self.samples + len(batch)
        share = len(batch) / total.astype(jnp.float32)
        if counts is None:
            mean, spread = batch.mean(axis=0), batch.var(axis=0)
        else:
            weights = (counts / jnp.maximum(counts.sum(), 1)).reshape(-1, *(1,) * self.mean.ndim)
            mean = (weights * batch).sum(axis=0)
            spread = (weights * (batch - mean) ** 2).sum(axis=0)
        shift = mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        return Moments(self.mean + share * shift, variance, jnp.minimum(total, MAX_COUNT))

    def update_robustly(
        self, batch: Float[Array, "batch *shape"], deviations: float, counts: Bool[Array, " batch"] | None = None
    ) -> "Moments":
        """`update`, with the batch clipped to so many deviations from the mean.

        What has not varied yet is taken to deviate by its own size, or by 1. Nothing tells an outlier among the first
        samples, so they only set those limits, and are then forgotten.
        """
        has_varied = self.variance > (RESOLUTION * self.mean) ** 2
        deviation = jnp.where(has_varied, self.deviation, jnp.maximum(jnp.abs(self.mean), 1))
        reach = jnp.where(self.samples > 0, deviations * deviation, jnp.inf)
        trial = -(-TRIAL_SAMPLES // len(batch)) * len(batch)
        kept = jnp.where(self.samples < trial, self.samples, self.samples - trial)
        past = Moments(jnp.where(kept > 0, self.mean, 0), self.variance, kept)  # a huge mean would round the rest away
        merged = past.update(jnp.clip(batch, self.mean - reach, self.mean + reach), counts)
        merged = merged._replace(samples=jnp.minimum(self.samples + len(batch), MAX_COUNT))
        return (
            merged
            if counts is None
            else Moments(*(jnp.where(counts.any(), *pair) for pair in zip(merged, self, strict=True)))
        )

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
        return jnp.sqrt(self.variance + (RESOLUTION * self.mean) ** 2 + 1e-16)
