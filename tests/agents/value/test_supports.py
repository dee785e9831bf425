import jax
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_stacks, run_once, tiny_agent

from reverie.errors import InputError

KEY = jax.random.key(0)


def after_steady_rewards(reward, **settings):
    """The value of the untrained, nearly flat histogram, and the metrics of a first update."""
    agent = tiny_agent(
        distribution="c51",
        atoms=51,
        gamma=0.9,
        rewards="scale",
        target_period=1000,
        loop={"block_rows": 64},
        **settings,
    )

    def run(reward):
        block = block_of(np.zeros((64, 1), int), reward, terminated=False)
        state, replay = agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)
        value = agent.values(agent.actor(state), None, one_hot_stacks([0]))[0, 0]
        return value, agent.learn(state, replay, KEY, np.int32(1))[2]

    return run_once(run, np.float32(reward))


@pytest.mark.parametrize("reward", [1e-3, -500])
def test_a_support_from_data_spans_the_returns_whatever_their_scale(reward):
    value, metrics = after_steady_rewards(reward, support=())
    assert value == pytest.approx(5 * reward, rel=0.15)
    assert metrics["clipped_targets"] == 0


def test_a_fixed_support_means_the_same_to_the_target_network():
    value, metrics = after_steady_rewards(100, support=(0.0, 2000.0))
    assert value == pytest.approx(1000, rel=0.15)
    # Both networks value the state at about 1000, and 100 + 0.9 · 1000 agrees with that.
    assert metrics["td_error"] < 100
    assert metrics["clipped_targets"] == 0


def test_targets_beyond_a_fixed_support_are_reported():
    _, metrics = after_steady_rewards(100, support=(-10.0, 10.0))
    assert metrics["clipped_targets"] == 1


@pytest.mark.parametrize("support", [(1.0,), (2.0, 2.0), (3.0, -3.0), (0.0, 1.0, 2.0)])
def test_a_support_that_is_no_range_is_refused(support):
    with pytest.raises(InputError, match=r"agent\.support"):
        tiny_agent(distribution="c51", support=support)
