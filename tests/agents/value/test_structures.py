"""Candidates, factors and CVaR."""

import itertools
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from structured_tasks import read
from tiny_agents import STATES, one_hot_stacks, run_once, starting_from, tabular, tiny_agent, training_inputs

from reverie.agents.config import AgentConfig
from reverie.agents.protocol import Mode
from reverie.agents.value.distributions import distribution_for
from reverie.agents.value.factors import Factors
from reverie.compiler.backend import plain_operations
from reverie.compiler.devices import product_flops
from reverie.nets.rows import RowScaler
from reverie.replay.stacks import Stacking
from reverie.replay.views import Window

KEY = jax.random.key(0)


def step_from_0_to_1(action, reward=1.0):
    one, no = np.ones(1, np.int32), np.zeros(1, bool)
    return Window(
        one_hot_stacks([0]), np.int32([action]), np.float32([[reward]]), one, no, one_hot_stacks([1]), ~no, {}
    )


def test_the_worked_example_of_decqn():
    spaces = read(Box(0, 1, (STATES,)), MultiDiscrete([2, 2]), factored="on")
    agent = tiny_agent(spaces=spaces, double=True, gamma=0.9, loss="squared")

    def update():
        online, target = tabular(agent, [3, 7, 9, 0], [1, 2, 4, 3]), tabular(agent, [0] * 4, [5, 2, 1, 6])
        state = starting_from(agent, online)
        inputs = training_inputs(agent, state, step_from_0_to_1([0, 1]), KEY)
        targets, _ = agent.targets(agent.distribution, online, target, state.memory, inputs, KEY)
        return targets.mean, agent.loss(agent.distribution, online, inputs, targets, jnp.ones(1))[0]

    target, loss = run_once(update)
    assert target.item() == pytest.approx(2.35) and 2 * loss == pytest.approx(0.7225, rel=1e-5)


@pytest.mark.parametrize("sizes", [(3, 3, 3), (2, 4, 3)])
def test_an_action_is_the_mean_of_its_utilities_and_each_factor_finds_the_best_allowed(sizes):
    factors = Factors(read(Discrete(2), MultiDiscrete(sizes), factored="on").actions)
    utilities = np.random.default_rng(0).normal(size=(sum(sizes), 5)).astype(np.float32)
    actions = np.array(list(itertools.product(*map(range, sizes))))
    expected = utilities[actions + factors.actions.firsts].mean(axis=1)
    outputs = run_once(factors.from_utilities, utilities[None])
    found = run_once(factors.of_action, outputs.repeat(len(actions), axis=0), actions)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    mask = np.arange(sum(sizes)) != utilities[:, 0].argmax()
    best = np.where(mask[actions + factors.actions.firsts].all(axis=1), expected[:, 0], -np.inf).argmax()
    assert run_once(factors.greedy, outputs[None, :, :, 0], mask[None])[0, 0].tolist() == actions[best].tolist()


@pytest.mark.parametrize(("share", "scores"), [(1, [2, 1]), (0.5, [-3, 0.5]), (0.375, [-16 / 3, 1 / 3])])
def test_the_worked_example_of_cvar(share, scores):
    distribution = distribution_for(AgentConfig(distribution="qr", quantiles=4, unbiased_mean=False, cvar=share))
    np.testing.assert_allclose(distribution.score(np.float32([[-10, 4, 6, 8], [0, 1, 1, 2]]), None), scores, rtol=1e-6)


def test_iqn_averages_the_worst_fractions_alone():
    distribution = distribution_for(AgentConfig(distribution="iqn", eval_quantiles=2, cvar=0.2))
    np.testing.assert_allclose(distribution.score_fractions(None, 1), [[0.05, 0.15]], rtol=1e-6)
    assert distribution.fractions(KEY, 100, 8).max() > 0.9


@pytest.mark.parametrize("double", [False, True])
def test_cvar_chooses_the_targets_action_too_and_values_stay_means(double):
    agent = tiny_agent(distribution="qr", quantiles=4, cvar=0.5, gamma=1.0, double=double)

    def both():
        estimator = tabular(agent, *[[[-10, 4, 6, 8], [0, 1, 1, 2]]] * 2)
        state = starting_from(agent, estimator)
        inputs = training_inputs(agent, state, step_from_0_to_1(0, reward=0), KEY)
        targets, _ = agent.targets(agent.distribution, estimator, estimator, state.memory, inputs, KEY)
        action = agent.act(state.actor, None, one_hot_stacks([0]), KEY, 0, Mode.GREEDY).action
        return targets.atoms[0, 0], action[0], agent.values(state.actor, None, one_hot_stacks([0]))[0]

    assert jax.tree.map(np.ndarray.tolist, run_once(both)) == ([0, 1, 1, 2], 1, [2, 1])


SHOP = Dict(minutes=Box(0, 9, (5, 3, 2)), weight=Box(0, 9, (5,)), busy=Box(0, 9, (3,)), left=Box(0, 9, (1,)))


def shared_values(agent, observation):
    """With the parts that know a candidate's position set to zero."""
    actor = agent.init(KEY).actor
    network = actor.online.network

    def unshared(own):
        return own.torso.positions, own.torso.flat, own.head.flat

    network = eqx.tree_at(unshared, network, jax.tree.map(jnp.zeros_like, unshared(network)))
    return agent.values(actor._replace(online=actor.online._replace(network=network)), None, observation)


def stacks_of(spaces, *observations):
    batch = {key: np.array([own[key] for own in observations]) for key in observations[0]}
    return Stacking().start(spaces.encode(batch, None, np.zeros(len(observations)), (len(observations),)))


@pytest.mark.parametrize("distribution", ["scalar", "c51", "iqn"])
def test_permuting_the_candidates_permutes_the_shared_scores(distribution):
    spaces, jobs, machines = read(SHOP, Discrete(15)), [3, 0, 4, 1, 2], [2, 0, 1]
    agent = tiny_agent(spaces=spaces, distribution=distribution, net={"hidden": (16, 16)})
    SHOP.seed(0)
    one = SHOP.sample()
    other = one | {
        "minutes": one["minutes"][jobs][:, machines],
        "weight": one["weight"][jobs],
        "busy": one["busy"][machines],
    }
    first, second = run_once(lambda own: shared_values(agent, own), stacks_of(spaces, one, other)).reshape(2, 5, 3)
    np.testing.assert_allclose(first[jobs][:, machines], second, atol=1e-5)
    assert len(np.unique(first.round(4))) > 10


def test_padding_stays_out_of_the_means_and_the_moments():
    rows = np.random.default_rng(0).uniform(100, 110, (4, 2))
    means, moments = [], []
    for count in (6, 60):
        spaces = read(Dict(rows=Box(0, 200, (count, 2))), Discrete(count))
        agent, scaler = tiny_agent(spaces=spaces, net={"hidden": (8, 8)}), RowScaler(spaces, normalise=True)
        stack = stacks_of(spaces, {"rows": np.pad(rows, ((0, count - 4), (0, 0)))})

        def read_out(stack, agent=agent, scaler=scaler):
            [own] = scaler.update(scaler.start(), stack)
            features = agent.init(KEY).target.network.torso(stack, scaler((own,), stack))
            return features.mean[0] - features.each[0, :4].mean(axis=0), own.mean, own.variance

        gap, *own = run_once(read_out, stack)
        means.append(gap), moments.append(own)
    np.testing.assert_allclose(means, 0, atol=1e-6)
    np.testing.assert_allclose(moments, [[rows.mean(axis=0), rows.var(axis=0)]] * 2, rtol=1e-4)


def test_rows_with_offsets_of_their_own_are_counted_from_the_same_one():
    spaces = read(Dict(due=Box(0, 4e9, (5,), np.float64), now=Box(0, 1, (1,))), Discrete(5))
    due = 1_700_000_000 + np.array([0, 10, 20, 30, 40])
    spaces = replace(spaces, parts=(replace(spaces.parts[0], offsets=tuple(due)), spaces.parts[1]))
    [table] = RowScaler(spaces, normalise=False)(None, stacks_of(spaces, {"due": due[::-1], "now": [0.0]})).tables
    assert table[0].tolist() == [[0, 1], [-10, 1], [-20, 1], [-30, 1], [-40, 1]]


@pytest.mark.parametrize("kind", ["candidates", "factors"])
def test_an_updates_arithmetic_grows_no_faster_than_the_candidates_or_factors(kind):
    def flops(count):
        rows = read(Box(0, 1, (count, 4)), Discrete(count), candidates="on")
        agent = tiny_agent(
            spaces=rows if kind == "candidates" else read(Box(0, 1, (4,)), MultiBinary(count)), distribution="c51"
        )
        with plain_operations():
            return sum(
                product_flops(jax.make_jaxpr(lambda: agent.learn(agent.init(KEY), agent.init_replay(), KEY, 0))().jaxpr)
            )

    assert 5 * flops(100) < flops(1000) <= 10 * flops(100)
