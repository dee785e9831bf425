"""Random keys that are cheap on the CPU, where JAX's default generator is three times slower for a few numbers.

The generator is JAX's Philox. Its results pass through a barrier, or XLA would recompute them inside every operation
that uses them.
"""

import jax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt

from reverie.compiler.barriers import fenced

Words = UInt[Array, "2"]


def philox_key(words: Words) -> PRNGKeyArray:
    """It draws the same numbers as a `philox4x32` key of these words."""
    return jax.random.wrap_key_data(words, impl=_FENCED_PHILOX)


def _plain_key(words: Words) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="philox4x32")


def _fenced_words(keys: PRNGKeyArray) -> UInt[Array, "... 2"]:
    return fenced(jax.random.key_data(keys))


_FENCED_PHILOX = define_prng_impl(
    name="fenced_philox",
    tag="fphx",
    key_shape=(2,),
    seed=lambda seed: _fenced_words(jax.random.key(seed, impl="philox4x32")),
    split=lambda words, shape: _fenced_words(jax.random.split(_plain_key(words), shape)),
    fold_in=lambda words, data: _fenced_words(jax.random.fold_in(_plain_key(words), data)),
    random_bits=lambda words, width, shape: fenced(jax.random.bits(_plain_key(words), shape, f"uint{width}")),
)
