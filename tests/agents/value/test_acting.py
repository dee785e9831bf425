import jax
import numpy as np
import pytest
from tiny_agents import one_hot_stacks, run_once, starting_from, tabular, tiny_agent, two_hot_stacks

from reverie.agents.protocol import Mode
from reverie.config.fields import Schedule

ENVS = 4000
NEVER = Schedule.constant(0.0)


def action_shares(agent, row, mode, step=0, mask=None):
    """How often one step of many environments in the same state takes each action."""

    def run(estimator, key):
        states, actor = np.zeros(ENVS, int), agent.actor(starting_from(agent, estimator))
        stacks = two_hot_stacks(states) if np.ndim(row) == 2 else one_hot_stacks(states, mask)
        return agent.act(actor, None, stacks, key, np.int32(step), mode).action

    return np.bincount(run_once(run, tabular(agent, row), jax.random.key(0)), minlength=len(row)) / ENVS


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(Mode.TRAIN, (0.2, 0, 0.6, 0.2)), (Mode.EVALUATE, (0.1, 0, 0.8, 0.1)), (Mode.GREEDY, (0, 0, 1, 0))],
)
def test_each_environment_tosses_its_own_coin_among_the_allowed_actions(mode, expected):
    agent = tiny_agent(epsilon=Schedule.constant(0.6), eval_epsilon=0.3, actions=4, masked=True)
    shares = action_shares(agent, (0, 9, 2, 1), mode, mask=[1, 0, 1, 1])
    np.testing.assert_allclose(shares, expected, atol=0.025)
    assert shares[1] == 0


def test_munchausen_still_acts_greedily():
    agent = tiny_agent(epsilon=NEVER, munchausen=True, munchausen_temperature=10.0)
    assert action_shares(agent, (0, 0.01), Mode.TRAIN).tolist() == [0, 1]


@pytest.mark.parametrize(("draws", "share"), [(1, 1 / 3), (64, 0)])
def test_implicit_acting_averages_its_number_of_draws(draws, share):
    agent = tiny_agent(distribution="iqn", policy_quantiles=draws, epsilon=NEVER)
    assert action_shares(agent, [(0.5, 0), (-1, 1)], Mode.TRAIN)[1] == pytest.approx(share, abs=0.025)


def test_a_loaded_implicit_policy_uses_fixed_fractions():
    agent = tiny_agent(distribution="iqn", policy_quantiles=1)
    assert action_shares(agent, [(0.01, 0), (-1, 1)], Mode.GREEDY).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("random_warmup", "expected"), [(True, (1, 1, 0.8, 0.5, 0.2)), (False, (0.8, 0.503, 0.5, 0.2, 0.2))]
)
def test_epsilon_counts_from_the_end_of_a_random_warmup(random_warmup, expected):
    schedule = Schedule(((0, 0.8), (200, 0.2)))
    agent = tiny_agent(epsilon=schedule, random_warmup=random_warmup, loop={"warmup": 100})
    found = run_once(jax.vmap(lambda step: agent.epsilon_at(step)), np.int32([0, 99, 100, 200, 300]))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("eval_noise", [False, True])
def test_noise_is_fresh_in_training_and_off_in_evaluation_unless_kept(eval_noise):
    agent = tiny_agent(epsilon=NEVER, eval_epsilon=0.0, eval_noise=eval_noise, net={"noisy": True, "noise_scale": 5.0})

    def run(key):
        actor, stacks = agent.actor(agent.init(key)), one_hot_stacks([0])

        def actions(key):
            return [agent.act(actor, None, stacks, key, np.int32(0), mode).action[0] for mode in Mode]

        return jax.vmap(actions)(jax.random.split(key, 50))

    varies = {mode: len(set(taken)) > 1 for mode, taken in zip(Mode, run_once(run, jax.random.key(0)), strict=True)}
    assert varies == {Mode.TRAIN: True, Mode.EVALUATE: eval_noise, Mode.GREEDY: False}
