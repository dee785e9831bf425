"""Stops XLA from fusing operations where it would recompute one, or choose a slow kernel for it."""

from typing import Any

import jax
import optax
from jaxtyping import Array, Float


def global_norm(tree: Any) -> Float[Array, ""]:
    """Over flattened leaves, because XLA sums a matrix with short rows one number at a time."""
    return optax.tree.norm([jax.lax.optimization_barrier(leaf.ravel()) for leaf in jax.tree.leaves(tree)])  # type: ignore[no-any-return]
