"""Every random key follows from a seed, a purpose and a step, so a checkpoint needs to hold none."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt

from reverie.compiler.philox import philox_key

BEFORE_START = 2**31 - 1  # a step that no run reaches


class Purpose(enum.IntEnum):
    COLLECTING = 0
    ENVIRONMENT = 1
    LEARNING = 2
    EVALUATION = 3


def key_for(seed: UInt[Array, ""], purpose: Purpose, step: Array | int) -> PRNGKeyArray:
    """Philox gives unrelated streams for any two keys, so 31 + 2 + 31 bits make one without hashing."""
    words = jnp.stack([jnp.asarray(seed, jnp.uint32), jnp.asarray(step, jnp.uint32)])
    return philox_key(2 * words + jnp.array(divmod(purpose, 2), jnp.uint32))
