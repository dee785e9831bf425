"""Every random key follows from a seed, a purpose and a step, so a checkpoint needs to hold none."""

import enum

import jax
from jaxtyping import Array, PRNGKeyArray, UInt


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    FIRST_EPISODES = 1
    COLLECTING = 2
    LEARNING = 3
    EVALUATION = 4
    OBSERVING = 5


def key_for(seed: UInt[Array, ""], purpose: Purpose, step: Array | int = 0) -> PRNGKeyArray:
    # On the CPU the default generator runs as a loop, which takes three times as long for a few numbers.
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed, impl="philox4x32"), int(purpose)), step)
