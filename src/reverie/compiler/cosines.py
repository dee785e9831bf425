"""A cosine made of operations that XLA vectorises. On a CPU its own takes one number at a time."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.compiler.backend import is_for_cpu
from reverie.compiler.barriers import fenced

# Of sin(πx), highest power first. Up to |x| = 1/2 the rest of the series is below float32's rounding.
_SERIES = [(-1) ** term * math.pi ** (2 * term + 1) / math.factorial(2 * term + 1) for term in reversed(range(7))]


def cos_pi(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """cos(πx)."""
    if not is_for_cpu():
        return jnp.cos(jnp.pi * x)
    rest = 0.5 - jnp.abs(x - 2 * jnp.floor(x / 2 + 0.5))
    total = jnp.zeros_like(rest)
    for coefficient in _SERIES:
        total = total * rest**2 + coefficient
    return fenced(total * rest)
