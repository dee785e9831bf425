"""Numbers as masses on two neighbouring atoms, after a square-root transform (MuZero, arXiv 1911.08265, appendix F).

The functions use MuZero's atoms, the integers −S..S. A `Codec` spreads any number of atoms over any range.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-3
CODEC_EPSILON = 1e-2


def squash(x: Float[Array, "*shape"], epsilon: float = EPSILON) -> Float[Array, "*shape"]:
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1) + epsilon * x


def unsquash(z: Float[Array, "*shape"], epsilon: float = EPSILON) -> Float[Array, "*shape"]:
    # The usual (√(1 + 4εb) − 1) / 2ε loses three digits in float32.
    shifted = jnp.abs(z) + 1 + epsilon
    root = 2 * shifted / (1 + jnp.sqrt(1 + 4 * epsilon * shifted))
    return jnp.sign(z) * (root**2 - 1)


def encode(x: Float[Array, "*shape"], size: int, unbiased: bool) -> Float[Array, "*shape 2*size+1"]:
    """The masses have the mean `x` if `unbiased`; else, as in MuZero, that of the transformed number."""
    position = jnp.clip(squash(x), -size, size)
    if unbiased:
        below = jnp.minimum(jnp.floor(position), size - 1)
        position = below + jnp.clip((x - unsquash(below)) / (unsquash(below + 1) - unsquash(below)), 0, 1)
    return _shares(position, _integers(size))


def decode(logits: Float[Array, "*shape atoms"], unbiased: bool) -> Float[Array, "*shape"]:
    masses, atoms = jax.nn.softmax(_tapered(logits) if unbiased else logits), _integers(logits.shape[-1] // 2)
    return (masses * unsquash(atoms)).sum(axis=-1) if unbiased else unsquash((masses * atoms).sum(axis=-1))


def cross_entropy(
    x: Float[Array, "*shape"], logits: Float[Array, "*shape atoms"], unbiased: bool
) -> Float[Array, "*shape"]:
    log_masses = jax.nn.log_softmax(_tapered(logits) if unbiased else logits)
    return -(encode(x, logits.shape[-1] // 2, unbiased) * log_masses).sum(axis=-1)


def _tapered(logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape atoms"]:
    """Far atoms start with little mass, since what training leaves there is multiplied by their large values."""
    return logits - jnp.log1p(jnp.abs(unsquash(_integers(logits.shape[-1] // 2))))


class Codec(NamedTuple):
    """Its atoms are evenly spaced from `ends[0]` to `ends[1]`, after the transform if it `squashes`."""

    atoms: int
    squashes: bool

    def encode(self, x: Float[Array, "*shape"], ends: Float[Array, "2"]) -> Float[Array, "*shape atoms"]:
        low, high = self._squashed(ends)
        share = jnp.clip((self._squashed(x) - low) / (high - low), 0, 1)
        return _shares(share * (self.atoms - 1), jnp.arange(self.atoms, dtype=jnp.float32))

    def decode(self, logits: Float[Array, "*shape atoms"], ends: Float[Array, "2"]) -> Float[Array, "*shape"]:
        low, high = self._squashed(ends)
        z = low + (high - low) * (jax.nn.softmax(logits) * jnp.linspace(0, 1, self.atoms, dtype=jnp.float32)).sum(-1)
        return unsquash(z, CODEC_EPSILON) if self.squashes else z

    def _squashed(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return squash(x, CODEC_EPSILON) if self.squashes else x


def _shares(position: Float[Array, "*shape"], integers: Float[Array, " atoms"]) -> Float[Array, "*shape atoms"]:
    """Shares a mass of one between the two integers beside `position`."""
    return jnp.maximum(0, 1 - jnp.abs(position[..., None] - integers))


def _integers(size: int) -> Float[Array, " 2*size+1"]:
    return jnp.arange(-size, size + 1, dtype=jnp.float32)
