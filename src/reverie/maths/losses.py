"""Regression losses."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def huber(error: Float[Array, "*shape"], kappa: float) -> Float[Array, "*shape"]:
    """Quadratic up to `kappa`, linear beyond."""
    size = jnp.abs(error)
    return jnp.where(size <= kappa, 0.5 * error**2, kappa * (size - 0.5 * kappa))


def quantile_loss(
    quantiles: Float[Array, " n"],
    fractions: Float[Array, " n"],
    targets: Float[Array, " m"],
    kappa: float,
) -> Float[Array, ""]:
    """The quantile Huber loss: summed over quantiles, averaged over targets (arXiv 1806.06923, eq. 3)."""
    errors = targets[:, None] - quantiles
    size = huber(errors, kappa) / kappa if kappa > 0 else jnp.abs(errors)
    return (jnp.where(errors < 0, 1 - fractions, fractions) * size).mean(axis=0).sum()


def midpoints(count: int) -> Float[Array, " count"]:
    """The fractions at the middle of `count` equal slices of (0, 1)."""
    return (jnp.arange(count, dtype=jnp.float32) + 0.5) / count
