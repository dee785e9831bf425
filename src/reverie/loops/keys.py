"""Every random key follows from a seed, a purpose and a step, so a checkpoint needs to hold none.

The generator is JAX's Philox: on the CPU the default one runs as a loop, three times slower for a few numbers.
Its results pass through a barrier, or XLA would recompute them inside every operation that uses them.
"""

import enum

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt

BEFORE_START = 2**31 - 1  # a step that no run reaches

Words = UInt[Array, "2"]


class Purpose(enum.IntEnum):
    COLLECTING = 0
    ENVIRONMENT = 1
    LEARNING = 2
    EVALUATION = 3


def key_for(seed: UInt[Array, ""], purpose: Purpose, step: Array | int) -> PRNGKeyArray:
    """Philox gives unrelated streams for any two keys, so 31 + 2 + 31 bits make one without hashing."""
    words = jnp.stack([jnp.asarray(seed, jnp.uint32), jnp.asarray(step, jnp.uint32)])
    return jax.random.wrap_key_data(2 * words + jnp.array(divmod(purpose, 2), jnp.uint32), impl=_FENCED_PHILOX)


def _philox(words: Words) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="philox4x32")


def _fenced_words(keys: PRNGKeyArray) -> UInt[Array, "... 2"]:
    return jax.lax.optimization_barrier(jax.random.key_data(keys))  # type: ignore[no-any-return]


_FENCED_PHILOX = define_prng_impl(
    name="fenced_philox",
    tag="fphx",
    key_shape=(2,),
    seed=lambda seed: _fenced_words(jax.random.key(seed, impl="philox4x32")),
    split=lambda words, shape: _fenced_words(jax.random.split(_philox(words), shape)),
    fold_in=lambda words, data: _fenced_words(jax.random.fold_in(_philox(words), data)),
    random_bits=lambda words, width, shape: jax.lax.optimization_barrier(
        jax.random.bits(_philox(words), shape, f"uint{width}")
    ),
)
