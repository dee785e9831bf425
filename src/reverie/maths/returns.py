"""Discounted sums of rewards."""

import jax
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


def retrace(
    rewards: Float[Array, " steps"],
    taken: Float[Array, " steps"],
    traces: Float[Array, " steps"],
    values: Float[Array, " steps+1"],
    length: Int[Array, ""],
    gamma: Float[Array, ""],
) -> Float[Array, " steps"]:
    """The return from each of the first `length` steps (arXiv 1606.02647). `taken` is q(s, a) of each step.

    `values` holds the expected q at each state, and must be zero at a terminal one.
    """

    def step_back(correction: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, value, own, trace = step
        total = reward + gamma * (value + correction)
        return trace * (total - own), total

    traces = jnp.where(jnp.arange(len(rewards)) < length, traces, 0)
    return jax.lax.scan(step_back, jnp.float32(0), (rewards, values[1:], taken, traces), reverse=True)[1]


def monte_carlo(
    rewards: Float[Array, " horizon"],
    length: Int[Array, ""],
    last_value: Float[Array, ""],
    gamma: Float[Array, ""],
    steps: int,
) -> Float[Array, " steps"]:
    """The return from each of the first `steps` steps: the rewards up to `length`, and then `last_value`."""
    time = jnp.arange(len(rewards) + 1)
    gains = jnp.where(time < length, jnp.append(rewards, 0), jnp.where(time == length, last_value, 0))
    tail = (gains[steps:] * gamma ** time[: len(gains) - steps]).sum()
    return jax.lax.scan(lambda later, gain: (gain + gamma * later,) * 2, tail, gains[:steps], reverse=True)[1]


def lambda_returns(
    rewards: Float[Array, "steps *#batch"],
    values: Float[Array, "steps *batch"],
    decays: Float[Array, "steps *#batch"],
    gamma: Float[Array, ""],
) -> Float[Array, "steps *batch"]:
    """G = r + γ·((1 − λ)·V′ + λ·G′). `values` are of the state after each step, and 0 at a terminal one.

    `decays` holds each step's λ. It must be 0 at an episode's last step, and at the last of all.
    """

    def step_back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, value, decay = step
        return (reward + gamma * (value + decay * (later - value)),) * 2

    return jax.lax.scan(step_back, jnp.zeros_like(values[0]), (rewards, values, decays), reverse=True)[1]
