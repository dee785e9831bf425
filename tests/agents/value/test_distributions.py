"""Each head learns a chain: state 0 leads to state 1, which pays 0 one time in four and else 2."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_stacks, tiny_agent

from reverie.config.fields import Schedule
from reverie.errors import InputError

ENVS, CYCLES, GAMMA = 16, 2000, 0.5
HIGH_RETURNS = np.array([[2 * GAMMA], [2]])


def learned(fractions=None, **settings):
    """The network's outputs `[state, atoms]` and the agent's values after training."""
    agent = tiny_agent(
        actions=1,
        gamma=GAMMA,
        target_period=50,
        net={"hidden": (16, 16)},
        optimiser={"learning_rate": Schedule(((0, 0.01), (CYCLES, 0.0)))},
        replay={"capacity": 8192},
        loop={"envs": ENVS, "block_rows": 2, "batch_size": 64},
        **settings,
    )

    def cycle(carry, step):
        luck, observing, learning = jax.random.split(jax.random.key(step), 3)
        states = jnp.broadcast_to(jnp.arange(2)[:, None], (2, ENVS))
        block = block_of(states, 2 * states * jax.random.bernoulli(luck, 0.75, (ENVS,)), states == 1)
        return agent.learn(*agent.observe(*carry, block, observing), learning, step)[:2], None

    def run():
        (state, _), _ = jax.lax.scan(cycle, (agent.init(jax.random.key(0)), agent.init_replay()), jnp.arange(CYCLES))
        network, stacks = state.actor.online.network, one_hot_stacks([0, 1])
        return network.outputs(network.torso(stacks), fractions)[:, 0, 0], agent.values(
            agent.actor(state), None, stacks
        )

    return jax.device_get(jax.jit(run)())


def test_a_histogram_puts_the_right_mass_on_both_returns():
    logits, values = learned(distribution="c51", atoms=5, support=(-1.0, 3.0))
    masses = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(masses, [[0, 0.25, 0.75, 0, 0], [0, 0.25, 0, 0.75, 0]], atol=0.04)
    np.testing.assert_allclose(values, 0.75 * HIGH_RETURNS, atol=0.08)


def test_fixed_quantiles_settle_on_both_returns():
    quantiles, values = learned(distribution="qr", quantiles=4, kappa=0.0)
    np.testing.assert_allclose(quantiles, HIGH_RETURNS * [0, 1, 1, 1], atol=0.05)
    np.testing.assert_allclose(values, 0.75 * HIGH_RETURNS, atol=0.05)


def test_implicit_quantiles_step_between_both_returns():
    settings = {"quantiles": 4, "target_quantiles": 4, "policy_quantiles": 32, "cosines": 16, "kappa": 0.0}
    quantiles, values = learned(np.float32([[0.05, 0.12, 0.4, 0.7, 0.95]]), distribution="iqn", **settings)
    np.testing.assert_allclose(quantiles, HIGH_RETURNS * [0, 0, 1, 1, 1], atol=0.1)
    np.testing.assert_allclose(values, 0.75 * HIGH_RETURNS, atol=0.1)


def test_a_huber_loss_without_width_is_refused():
    with pytest.raises(InputError, match=r"agent\.kappa"):
        tiny_agent(distribution="scalar", loss="huber", kappa=0.0)
