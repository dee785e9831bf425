"""From values to actions, by ε-greedy whose random actions may be held for a while (εz-greedy, arXiv 2006.01782)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.protocol import Decision, Mode
from reverie.agents.value.estimators import Values
from reverie.agents.value.factors import Factors
from reverie.agents.value.rules import Heads, Rules
from reverie.maths.policies import each_epsilon_greedy, epsilon_greedy, greedy
from reverie.replay.stacks import select
from reverie.spaces.data import Observation


class Held(NamedTuple):
    action: Int[Array, "batch *factors"]
    steps: Int[Array, "batch *factors"]  # for which it is still to be repeated


class Exploring(NamedTuple):
    """The carry where random actions are held. Otherwise it is the heads alone."""

    heads: Heads
    held: Held


class Exploration(NamedTuple):
    epsilon: Float[Array, ""] | None  # None is greedy
    longest_hold: int
    may_hold: Bool[Array, ""]
    coin_key: PRNGKeyArray
    head_key: PRNGKeyArray


def decide(
    values: Values,
    carry: Heads | Exploring,
    observation: Observation,
    mode: Mode,
    rules: Rules,
    factors: Factors | None,
    exploration: Exploration,
) -> Decision:
    epsilon, longest, may_hold, coin_key, head_key = exploration
    heads, held = carry if isinstance(carry, Exploring) else (carry, None)
    heads = rules.redraw(heads, observation.age, head_key)
    mask, followed, shape = observation.mask, heads, values.shape[:1]
    if factors is not None:  # each factor chooses, and explores, as an example of its own
        rows = factors.in_rows(values).swapaxes(1, 2)
        values, shape = rows.reshape(-1, *rows.shape[2:]), rows.shape[:2]
        mask = factors.allowed(mask, len(rows)).reshape(-1, rows.shape[3])
        followed = None if heads is None else jnp.repeat(heads, rows.shape[1])
    scores = jax.vmap(lambda *example: rules.scores(mode, *example))(values, mask, followed)

    if epsilon is None:
        action = jax.vmap(greedy)(scores, mask)
    elif held is None or mode is not Mode.TRAIN:
        action = each_epsilon_greedy(scores, mask, epsilon, coin_key)
    else:
        steps = select((observation.age > 0) & may_hold, held.steps, 0 * held.steps)
        held = held_epsilon_greedy(scores, mask, Held(held.action.ravel(), steps.ravel()), epsilon, longest, coin_key)
        held = Held(*(own.reshape(shape) for own in held))
        action = held.action
    return Decision(action.reshape(shape), heads if held is None else Exploring(heads, held))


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
