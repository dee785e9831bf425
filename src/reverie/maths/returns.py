"""Discounted sums of rewards."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def n_step_return(
    rewards: Float[Array, " n"],
    length: Int[Array, ""],
    terminated: Bool[Array, ""],
    gamma: Float[Array, ""],
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The discounted sum of the first `length` rewards, and the discount of what follows them."""
    total, discount = rewards[0], gamma
    for index in range(1, len(rewards)):
        total = jnp.where(index < length, total + discount * rewards[index], total)
        discount = jnp.where(index < length, discount * gamma, discount)
    return total, jnp.where(terminated, 0.0, discount)
