"""Numbers as masses on two neighbouring atoms, after a square-root transform (MuZero, arXiv 1911.08265, appendix F).

A codec turns numbers into masses with `encode`, and logits into numbers with `decode`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

EPSILON = 1e-3
CODEC_EPSILON = 1e-2


def squash(x: Float[Array, "*shape"], epsilon: float = EPSILON) -> Float[Array, "*shape"]:
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1) + epsilon * x


def unsquash(z: Float[Array, "*shape"], epsilon: float = EPSILON) -> Float[Array, "*shape"]:
    # The usual (√(1 + 4εb) − 1) / 2ε loses three digits in float32.
    shifted = jnp.abs(z) + 1 + epsilon
    root = 2 * shifted / (1 + jnp.sqrt(1 + 4 * epsilon * shifted))
    return jnp.sign(z) * (root**2 - 1)


class Codec(NamedTuple):
    """Its atoms are evenly spaced from `ends[0]` to `ends[1]`, after the transform if it `squashes`."""

    atoms: int
    ends: Float[Array, "2"]
    squashes: bool = False

    def encode(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape atoms"]:
        low, high = self._squashed(self.ends)
        share = jnp.clip((self._squashed(x) - low) / (high - low), 0, 1)
        return _shares(share * (self.atoms - 1), jnp.arange(self.atoms, dtype=jnp.float32))

    def decode(self, logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape"]:
        low, high = self._squashed(self.ends)
        z = low + (high - low) * (jax.nn.softmax(logits) * jnp.linspace(0, 1, self.atoms, dtype=jnp.float32)).sum(-1)
        return unsquash(z, CODEC_EPSILON) if self.squashes else z

    def _squashed(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return squash(x, CODEC_EPSILON) if self.squashes else x


class IntegerCodec(NamedTuple):
    """MuZero's atoms: the integers −S..S, after the transform.

    The masses have the number itself as their mean if `unbiased`; else, as in MuZero, the transformed number.
    """

    atoms: int
    unbiased: bool

    def encode(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape atoms"]:
        position = jnp.clip(squash(x), -self._last, self._last)
        if self.unbiased:
            below = jnp.minimum(jnp.floor(position), self._last - 1)
            position = below + jnp.clip((x - unsquash(below)) / (unsquash(below + 1) - unsquash(below)), 0, 1)
        return _shares(position, self._integers)

    def decode(self, logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape"]:
        masses, atoms = jax.nn.softmax(self._tapered(logits)), self._integers
        return (masses * unsquash(atoms)).sum(axis=-1) if self.unbiased else unsquash((masses * atoms).sum(axis=-1))

    def cross_entropy(self, x: Float[Array, "*shape"], logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape"]:
        return -(self.encode(x) * jax.nn.log_softmax(self._tapered(logits))).sum(axis=-1)

    def clips(self, x: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return jnp.abs(squash(x)) > self._last

    @property
    def _last(self) -> int:
        return self.atoms // 2

    @property
    def _integers(self) -> Float[Array, " atoms"]:
        return jnp.arange(-self._last, self._last + 1, dtype=jnp.float32)

    def _tapered(self, logits: Float[Array, "*shape atoms"]) -> Float[Array, "*shape atoms"]:
        """Far atoms start with little mass, since what training leaves there is multiplied by their large values."""
        return logits - jnp.log1p(jnp.abs(unsquash(self._integers))) if self.unbiased else logits


def _shares(position: Float[Array, "*shape"], integers: Float[Array, " atoms"]) -> Float[Array, "*shape atoms"]:
    """Shares a mass of one between the two integers beside `position`."""
    return jnp.maximum(0, 1 - jnp.abs(position[..., None] - integers))
