"""Numbers as histograms of a Gaussian around them (HL-Gauss, arXiv 2403.03950)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

SIGMA = 0.75  # in widths of a bin
PADDING = 3 * SIGMA  # bins beyond each end of the values, since an edge that cuts the Gaussian would bias its mean
MIN_BINS = 6


def padded_edges(ends: Float[Array, "2"], bins: int) -> Float[Array, " bins+1"]:
    width = (ends[1] - ends[0]) / (bins - 2 * PADDING)
    return ends[0] + width * (jnp.arange(bins + 1, dtype=jnp.float32) - PADDING)


def gaussian_masses(value: Float[Array, ""], edges: Float[Array, " bins+1"]) -> Float[Array, " bins"]:
    """`value` must lie between the outer edges."""
    below = jax.lax.erf((edges - value) / (2**0.5 * SIGMA * (edges[1] - edges[0])))
    # Rounding can make erf fall a little where it is flat.
    return jnp.maximum(below[1:] - below[:-1], 0) / (below[-1] - below[0])
