import jax
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_stacks, run_once, starting_from, tabular, tiny_agent

from reverie.config.fields import Schedule

FROZEN = {"learning_rate": Schedule.constant(0.0)}
KEY = jax.random.key(0)


def updates(agent, state, block, steps, record):
    """Observes one block, then learns at each step. Returns the last state and replay, and each `record`."""

    def update(carry, step):
        state, replay, metrics = agent.learn(*carry, jax.random.fold_in(KEY, step), step)
        return (state, replay), record(state, metrics)

    return jax.lax.scan(update, agent.observe(state, agent.init_replay(), block, KEY), np.int32(steps))


def same_weights(first, second):
    return np.all([(a == b).all() for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)])


def test_a_batch_of_only_terminal_steps_is_learned_and_values_come_in_the_environments_units():
    agent = tiny_agent(rewards="scale", net={"hidden": (16,)}, loop={"block_rows": 8})

    def run():
        block = block_of(np.zeros((8, 1), int), rewards=300, terminated=True)
        (state, _), mean_q = updates(agent, agent.init(KEY), block, range(300), lambda _, metrics: metrics["mean_q"])
        return agent.values(agent.actor(state), None, one_hot_stacks([0]))[0, 0], mean_q[-1]

    np.testing.assert_allclose(run_once(run), 300, rtol=0.01)


def test_a_hard_target_starts_as_a_copy_and_is_copied_by_steps_not_updates():
    agent, steps = tiny_agent(target_period=10, loop={"block_rows": 4, "every": 4}), np.arange(0, 48, 4)

    def run():
        first, block = agent.init(KEY), block_of(np.zeros((4, 1), int), rewards=1, terminated=True)
        _, later = updates(agent, first, block, steps[1:], lambda state, _: state)
        return jax.tree.map(lambda start, rest: jax.numpy.concatenate([start[None], rest]), first, later)

    history = run_once(run)
    states = [jax.tree.map(lambda leaf, at=index: leaf[at], history) for index in range(len(steps))]
    copied = [same_weights(state.target, state.actor.online) for state in states]
    held = [same_weights(states[index - 1].target, states[index].target) for index in range(1, len(steps))]
    assert steps[copied].tolist() == [0, 12, 20, 32, 40]
    assert held == [not is_copy for is_copy in copied[1:]]


def test_a_soft_target_moves_by_its_rate_after_each_update():
    agent = tiny_agent(target_rate=0.1, target_period=1, optimiser=FROZEN, loop={"block_rows": 4})

    def run(online, target):
        state = starting_from(agent, online)._replace(target=target)
        block = block_of(np.zeros((4, 1), int), rewards=0, terminated=True)
        return updates(agent, state, block, [1, 2], lambda state, _: state.target.network.head.output.weight[0, 0])[1]

    np.testing.assert_allclose(run_once(run, tabular(agent, (1, 1)), tabular(agent, (0, 0))), [0.1, 0.19], atol=1e-6)


def test_the_gradient_does_not_flow_through_the_target():
    agent = tiny_agent(actions=1, gamma=1.0, double=True, loss="squared", loop={"block_rows": 2})

    def run(estimator):
        block = block_of([[0], [0]], rewards=3, terminated=False)
        return updates(agent, starting_from(agent, estimator), block, [1], lambda _, metrics: metrics)[1]

    # The step leads back to its own state, where a gradient through the target would cancel the other one.
    # The error of 3 reaches the output's weight and bias once, and the hidden layer's twice.
    assert run_once(run, tabular(agent, (2,)))["gradient_norm"][0] == pytest.approx(3 * np.sqrt(1 + 1 + 4 + 4))


def test_the_online_and_target_passes_draw_separate_noise():
    agent = tiny_agent(
        actions=1, gamma=1.0, optimiser=FROZEN, net={"noisy": True, "hidden": (16,)}, loop={"block_rows": 2}
    )

    def run():
        block = block_of([[0], [0]], rewards=0, terminated=False)
        return updates(agent, agent.init(KEY), block, range(2000), lambda _, metrics: metrics)[1]

    metrics = run_once(run)
    # The error is the difference of two passes. Only if both are noisy, and unrelated, is its variance double.
    assert np.mean(metrics["td_error"] ** 2) / metrics["mean_q"].var() == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize(
    ("settings", "row", "errors"),
    [
        pytest.param({}, [0.5], [0, 1.5, 3.5], id="scalar: the absolute error"),
        pytest.param(
            {"distribution": "qr", "quantiles": 2, "kappa": 0.0},
            [(0, 1)],
            [0.25, 1.25, 3.25],
            id="quantiles: the loss, in which errors do not cancel",
        ),
    ],
)
def test_priorities_come_from_unweighted_errors(settings, row, errors):
    replay = {"prioritized": True, "priority_exponent": 1.0, "priority_offset": 0.5, "priority_cap": None}
    replay |= {"importance_exponent": Schedule.constant(1.0), "stratified": True}
    loop = {"block_rows": 4, "batch_size": 64}
    agent = tiny_agent(actions=1, optimiser=FROZEN, replay=replay, loop=loop, **settings)

    def run(estimator):
        block = block_of(np.zeros((4, 1), int), rewards=[[0.5], [2], [-3], [0]], terminated=True)
        (_, replay), _ = updates(agent, starting_from(agent, estimator), block, [1, 2], lambda *_: None)
        return agent.sampler.sample(replay, KEY, 2000, np.int32(0)).slot

    priorities = np.add(errors, 0.5)
    shares = np.bincount(run_once(run, tabular(agent, row))) / 2000
    np.testing.assert_allclose(shares, priorities / priorities.sum(), atol=2e-3)
