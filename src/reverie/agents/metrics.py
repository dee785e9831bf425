"""Helpers for what an agent logs and warns of."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

COUNT = ":count"  # ends the name of the metric that another is divided by
CLIPPED_SHARE = 0.05  # of targets, from which on a run warns


def mean_where(name: str, values: Array, counts: Bool[Array, "..."]) -> dict[str, Float[Array, ""]]:
    """A metric that is logged as the mean of the values that count, and left out while none does."""
    counts = jnp.broadcast_to(counts, values.shape)
    return {name: jnp.where(counts, values, 0).sum(dtype=jnp.float32), name + COUNT: counts.sum(dtype=jnp.float32)}


def clipping_concern(metrics: Mapping[str, float], advice: str) -> dict[str, str]:
    share = metrics.get("clipped_targets", 0)
    message = f"{share:.0%} of value targets fall outside the support and are clipped. {advice}."
    return {"clipped": message} if share > CLIPPED_SHARE else {}
