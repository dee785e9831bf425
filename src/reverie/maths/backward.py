"""The episodic backward update (arXiv 1805.12375), with OB2I's bonus (arXiv 2105.06022), for one head."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie.maths.policies import greedy

NO_ACTION = -1


class Steps(NamedTuple):
    """Transitions, latest first."""

    reward: Float[Array, " steps"]
    discount: Float[Array, " steps"]
    next_values: Float[Array, "steps actions"]
    next_scores: Float[Array, "steps actions"]  # what chooses the next action: the same, or the online values
    next_mask: Bool[Array, "steps actions"] | None
    next_bonus: Float[Array, " steps"]  # of the greedy next action
    next_action: Int[Array, " steps"]  # taken in the step before this one in the list; NO_ACTION at an episode's end


def backward_targets(steps: Steps, later: Float[Array, ""], diffusion: Float[Array, ""]) -> Float[Array, " steps"]:
    """Each target diffuses into the next-state value of the step after it in the list; `later` into the first."""
    actions = jnp.arange(steps.next_values.shape[1])

    def step_back(later: Array, step: Steps) -> tuple[Array, Array]:
        def diffused(values: Array) -> Array:
            return jnp.where(actions == step.next_action, diffusion * later + (1 - diffusion) * values, values)

        is_best = actions == greedy(diffused(step.next_scores), step.next_mask)
        target = step.reward + step.discount * (
            jnp.where(is_best, diffused(step.next_values), 0).sum() + step.next_bonus
        )
        return target, target

    # Where the greedy action was taken, the later target holds its bonus already.
    was_greedy = jax.vmap(greedy)(steps.next_scores, steps.next_mask) == steps.next_action
    return jax.lax.scan(step_back, later, steps._replace(next_bonus=jnp.where(was_greedy, 0, steps.next_bonus)))[1]
