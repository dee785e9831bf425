"""Numbers as masses on the integers −S..S, after a square-root transform (MuZero, arXiv 1911.08265, appendix F)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-3


def squash(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1) + EPSILON * x


def unsquash(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # The usual (√(1 + 4εb) − 1) / 2ε loses three digits in float32.
    shifted = jnp.abs(z) + 1 + EPSILON
    root = 2 * shifted / (1 + jnp.sqrt(1 + 4 * EPSILON * shifted))
    return jnp.sign(z) * (root**2 - 1)


def encode(x: Float[Array, "*shape"], size: int) -> Float[Array, "*shape 2*size+1"]:
    """Shares a mass of one between the two integers beside the squashed number."""
    position = jnp.clip(squash(x), -size, size)[..., None]
    return jnp.maximum(0, 1 - jnp.abs(position - _integers(size)))


def decode(logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape"]:
    return unsquash((jax.nn.softmax(logits) * _integers(logits.shape[-1] // 2)).sum(axis=-1))


def cross_entropy(x: Float[Array, "*shape"], logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape"]:
    return -(encode(x, logits.shape[-1] // 2) * jax.nn.log_softmax(logits)).sum(axis=-1)


def _integers(size: int) -> Float[Array, " 2*size+1"]:
    return jnp.arange(-size, size + 1, dtype=jnp.float32)
