"""Distributions on evenly spaced atoms (C51, arXiv 1707.06887)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def project(points: Float[Array, " n"], masses: Float[Array, " n"], atoms: Float[Array, " m"]) -> Float[Array, " m"]:
    """Shares each point's mass between the two atoms beside it (eq. 7)."""
    last = len(atoms) - 1
    positions = jnp.clip((points - atoms[0]) / (atoms[-1] - atoms[0]) * last, 0, last)
    shares = jnp.maximum(0, 1 - jnp.abs(positions[:, None] - jnp.arange(last + 1, dtype=jnp.float32)))
    return (masses[:, None] * shares).sum(axis=0)


def cross_entropy(target: Float[Array, " m"], logits: Float[Array, " m"]) -> Float[Array, ""]:
    return -(target * jax.nn.log_softmax(logits)).sum()


def entropy(masses: Float[Array, " m"]) -> Float[Array, ""]:
    return -(masses * jnp.log(jnp.where(masses > 0, masses, 1))).sum()
