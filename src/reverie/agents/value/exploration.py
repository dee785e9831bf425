"""ε-greedy whose random actions are held for a while (εz-greedy, arXiv 2006.01782)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.maths.policies import epsilon_greedy


class Held(NamedTuple):
    action: Int[Array, "batch *factors"]
    steps: Int[Array, "batch *factors"]  # for which it is still to be repeated


def held_epsilon_greedy(
    scores: Float[Array, "batch actions"],
    masks: Bool[Array, "batch actions"] | None,
    held: Held,
    epsilon: Float[Array, ""],
    longest: int,
    key: PRNGKeyArray,
) -> Held:
    """A random action lasts k steps or more with chance 1/k, up to `longest`. A share `epsilon` of steps is random."""
    uniforms = jax.random.uniform(key, (len(scores), 3), jnp.float32)
    mean_duration = sum(1 / steps for steps in range(1, longest + 1))
    chance = epsilon / (epsilon + (1 - epsilon) * mean_duration)
    fresh = jax.vmap(epsilon_greedy, (0, 0, None, 0))(scores, masks, chance, uniforms[:, :2]).astype(jnp.int32)
    duration = (1 / jnp.maximum(uniforms[:, 2], 1 / (longest + 0.5))).astype(jnp.int32)
    goes_on = held.steps > 0
    if masks is not None:
        goes_on &= jnp.take_along_axis(masks, held.action[:, None], axis=1)[:, 0]
    steps = jnp.where(goes_on, held.steps, jnp.where(uniforms[:, 0] < chance, duration, 1))
    return Held(jnp.where(goes_on, held.action, fresh), steps - 1)
