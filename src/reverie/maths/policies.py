"""Policies that follow from action values. A mask of None allows every action."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

Mask = Bool[Array, " actions"] | None


def greedy(values: Float[Array, " actions"], mask: Mask) -> Int[Array, ""]:
    """The best allowed action; ties go to the lowest."""
    return jnp.argmax(_allowed(values, mask))


def epsilon_greedy(
    values: Float[Array, " actions"], mask: Mask, epsilon: Float[Array, ""], uniforms: Float[Array, "2"]
) -> Int[Array, ""]:
    """A uniformly random allowed action with probability `epsilon`, else the greedy one."""
    return jnp.where(uniforms[0] < epsilon, _uniform(len(values), mask, uniforms[1]), greedy(values, mask))


def each_epsilon_greedy(
    values: Float[Array, "batch actions"],
    masks: Bool[Array, "batch actions"] | None,
    epsilon: Float[Array, ""],
    key: PRNGKeyArray,
) -> Int[Array, " batch"]:
    uniforms = jax.random.uniform(key, (len(values), 2), jnp.float32)
    return jax.vmap(epsilon_greedy, (0, 0, None, 0))(values, masks, epsilon, uniforms)


def soft_policy(
    values: Float[Array, " actions"], mask: Mask, temperature: Float[Array, ""]
) -> tuple[Float[Array, " actions"], Float[Array, " actions"]]:
    """π = softmax(Q / T) and T·log π, which is 0 for a masked action (Munchausen, arXiv 2007.14430)."""
    allowed = _allowed(values, mask)
    log_policy = jax.nn.log_softmax((allowed - allowed.max()) / temperature)
    scaled = temperature * log_policy
    return jnp.exp(log_policy), scaled if mask is None else jnp.where(mask, scaled, 0)


def _allowed(values: Float[Array, " actions"], mask: Mask) -> Float[Array, " actions"]:
    return values if mask is None else jnp.where(mask, values, -jnp.inf)


def _uniform(actions: int, mask: Mask, uniform: Float[Array, ""]) -> Int[Array, ""]:
    count = actions if mask is None else mask.sum()
    rank = jnp.minimum((uniform * count).astype(jnp.int32), count - 1)
    return rank if mask is None else jnp.argmax(jnp.cumsum(mask) > rank)
