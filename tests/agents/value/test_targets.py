"""Targets and losses of the real agent, on networks with known outputs. Every window goes from state 0 to 1."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import one_hot_stacks, run_once, starting_from, tabular, tiny_agent, training_inputs, two_hot_stacks

from reverie.replay.views import Window

BELL = np.array([0.1, 0.2, 0.4, 0.2, 0.1])
C51 = {"distribution": "c51", "atoms": 5, "support": (-2.0, 2.0)}
MUNCHAUSEN = {
    "munchausen": True,
    "munchausen_temperature": 0.03,
    "munchausen_scale": 0.9,
    "munchausen_floor": -1.0,
    "gamma": 0.99,
    "actions": 3,
}
VALUES, NEXT_VALUES = np.array([1, 1.02, -1]), np.array([2, 2.03, 1])


def evaluate(agent, online, target, rewards, action=0, length=1, terminated=False, weight=1.0, masks=(None, None)):
    """The targets, the batch's loss, and each example's. `rewards` has a row for each example."""
    count, estimators = len(rewards), (tabular(agent, *online), tabular(agent, *target))

    def each(value, dtype):
        return np.broadcast_to(np.asarray(value, dtype), count)

    def stacks(state):
        states = np.full(count, state)
        is_implicit = agent.blueprint.agent.distribution == "iqn"
        return two_hot_stacks(states) if is_implicit else one_hot_stacks(states, masks[state])

    def run(online, target, key):
        window = Window(
            observation=stacks(0),
            action=each(action, np.int32),
            rewards=np.float32(rewards),
            length=each(length, np.int32),
            terminated=each(terminated, bool),
            next_observation=stacks(1),
            intact=each(True, bool),
            extras={},
        )
        window = jax.tree.map(jnp.asarray, window)
        target_key, loss_key = jax.random.split(key)
        state = starting_from(agent, online)
        inputs = training_inputs(agent, state, window, loss_key)
        targets, _ = agent.targets(agent.distribution, online, target, state.memory, inputs, target_key)
        loss, fit = agent.loss(agent.distribution, online, inputs, targets, each(weight, np.float32))
        return jax.tree.map(lambda leaf: leaf[:, 0], targets), loss, fit.losses[:, 0]

    return run_once(run, *estimators, jax.random.key(0))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


def scaled_log_policy(values, temperature):
    return values - temperature * np.logaddexp.reduce(np.asarray(values) / temperature)


@pytest.mark.parametrize(
    ("settings", "target", "loss"),
    [
        pytest.param({}, 6.265, 1.765, id="the target network chooses"),
        pytest.param({"double": True}, 4.807, 0.325625, id="with double the online network chooses"),
        pytest.param({"loss": "squared"}, 6.265, 2.265**2 / 2, id="squared loss"),
        pytest.param({"kappa": 2.0}, 6.265, 2.53, id="a wider Huber loss"),
    ],
)
def test_three_step_target_and_loss(settings, target, loss):
    agent = tiny_agent(gamma=0.9, n_step=3, **settings)
    targets, found, _ = evaluate(agent, [(4, 0), (1, 2)], [(0, 0), (5, 3)], [[1, 0, 2]], length=3)
    assert_close([targets.mean[0], found], [target, loss])


def test_truncation_bootstraps_with_the_short_windows_discount_and_termination_does_not():
    agent, table = tiny_agent(gamma=0.9, n_step=3), [(0, 0), (5, 3)]
    targets, _, _ = evaluate(agent, table, table, [[1, 0, 0]] * 2, length=2, terminated=[True, False])
    assert_close(targets.mean, [1, 5.05])


def test_each_weight_multiplies_only_its_own_examples_loss():
    agent, table = tiny_agent(loss="squared"), [(1, -1), (0, 0)]
    _, loss, losses = evaluate(agent, table, table, [[3], [3]], action=[0, 1], terminated=True, weight=[1, 0.25])
    assert_close(losses, [2, 8])
    assert_close(loss, 2)


@pytest.mark.parametrize("double", [False, True])
def test_the_greedy_target_skips_masked_actions(double):
    agent, table = tiny_agent(gamma=0.5, double=double, actions=3, masked=True), [(0, 0, 0), (-4, 9, -2)]
    targets, _, _ = evaluate(agent, table, table, [[0]], masks=([1, 1, 0], [1, 0, 1]))
    assert_close(targets.mean, [-1])


def test_histogram_target_loss_and_priorities():
    agent, worse = tiny_agent(gamma=0.9, **C51), [0.6, 0.1, 0.1, 0.1, 0.1]
    table = np.log([[BELL, worse], [worse, BELL]])
    targets, _, losses = evaluate(agent, table, table, [[0.5], [1], [0.3]], terminated=[False, True, True])
    assert_close(targets.atoms, [[0.03, 0.15, 0.32, 0.32, 0.18], [0, 0, 0, 1, 0], [0, 0, 0.7, 0.3, 0]])
    assert_close(losses[0], 1.533192)
    assert_close(targets.clipped, [0.1, 0, 0])
    for kl_priority, expected in [(False, 1.533192), (True, 0.105525)]:
        priority = jax.vmap(tiny_agent(kl_priority=kl_priority, **C51).distribution.priority)
        assert_close(run_once(priority, losses, np.zeros(3), targets)[0], expected)


@pytest.mark.parametrize(("kappa", "expected"), [(1.0, 0.75), (2.0, 0.4375), (0.0, 1.25)])
def test_quantile_loss_honours_kappa_and_takes_the_action_with_the_best_mean(kappa, expected):
    agent = tiny_agent(distribution="qr", quantiles=2, kappa=kappa, gamma=0.5)
    table = [[(0, 1), (7, 7)], [(-9, 5), (-4, 2)]]
    targets, loss, _ = evaluate(agent, table, table, [[1]])
    assert_close(targets.atoms, [[-1, 2]])
    assert_close(loss, expected)


def test_munchausen_adds_the_clipped_log_policy_also_at_the_end():
    agent, online = tiny_agent(**MUNCHAUSEN), [(0, 5, 0), (0, 0, 5)]
    targets, _, _ = evaluate(
        agent, online, [VALUES, NEXT_VALUES], [[1]] * 4, action=[0, 1, 2, 0], terminated=[False, False, False, True]
    )
    assert_close(targets.mean, [2.989816, 3.007816, 2.119004, 0.970812])


def test_munchausen_adds_the_log_policy_once_in_a_long_window():
    agent, table = tiny_agent(n_step=3, **MUNCHAUSEN), [VALUES, NEXT_VALUES]
    targets, _, _ = evaluate(agent, table, table, [[1, 0, 2]], action=2, length=3)
    soft_value = 0.03 * np.logaddexp.reduce(NEXT_VALUES / 0.03)
    assert_close(targets.mean, [1 + 2 * 0.99**2 - 0.9 + 0.99**3 * soft_value])


def test_munchausen_takes_its_policy_from_the_mean_of_the_quantiles():
    agent = tiny_agent(distribution="qr", quantiles=2, **MUNCHAUSEN)
    table = [[(0, 2), (1.52, 0.52), (-4, 2)], [(1, 3), (2.53, 1.53), (0, 2)]]
    targets, _, _ = evaluate(agent, table, table, [[1]])
    assert_close(targets.atoms, [[3.085438, 2.894194]])


def test_munchausen_mixes_the_shifted_histograms_of_all_actions():
    agent = tiny_agent(munchausen=True, munchausen_temperature=1.0, munchausen_scale=0.0, gamma=0.5, **C51)
    table = np.log([[BELL, BELL], [BELL, [1e-30, 0.1, 0.4, 0.4, 0.1]]])
    targets, _, _ = evaluate(agent, table, table, [[0.2]])
    assert_close(targets.atoms, [[0, 0.015735, 0.348757, 0.568243, 0.067265]])
    assert_close(targets.mean, [0.687038])


def test_double_munchausen_takes_only_the_next_policy_from_the_online_network():
    agent, online = tiny_agent(double=True, **MUNCHAUSEN), np.array([(0, 5, 0), (0.02, -0.05, 0)])
    targets, _, _ = evaluate(agent, online, [VALUES, NEXT_VALUES], [[1]])
    log_policy = scaled_log_policy(online[1], 0.03)
    assert_close(targets.mean, [0.970812 + 0.99 * np.exp(log_policy / 0.03) @ (NEXT_VALUES - log_policy)])


def test_munchausen_never_clips_the_next_log_policy():
    agent = tiny_agent(**MUNCHAUSEN | {"munchausen_temperature": 5.0, "munchausen_scale": 0.0})
    table = [VALUES, (0, 0, 0)]
    targets, _, _ = evaluate(agent, table, table, [[0]])
    assert_close(targets.mean, [0.99 * 5 * np.log(3)])


def test_cold_munchausen_without_its_bonus_is_the_plain_target():
    agent = tiny_agent(**MUNCHAUSEN | {"munchausen_temperature": 1e-8, "munchausen_scale": 0.0})
    table = [VALUES, NEXT_VALUES]
    targets, _, _ = evaluate(agent, table, table, [[1]], action=2)
    assert_close(targets.mean, [1 + 0.99 * 2.03])


def test_munchausens_policy_leaves_out_masked_actions_in_both_states():
    agent, table = tiny_agent(masked=True, **MUNCHAUSEN), [(1, 1.02, 50), (50, 2.03, 2)]
    targets, _, _ = evaluate(agent, table, table, [[1]], masks=([1, 1, 0], [0, 1, 1]))
    assert_close(targets.mean, [2.989816])


def test_implicit_targets_have_their_own_uniform_fractions():
    agent = tiny_agent(distribution="iqn", quantiles=3, target_quantiles=5, gamma=1.0)
    table = [[(0, 0), (0, 0)], [(-9, 0), (-1, 1)]]
    targets, _, _ = evaluate(agent, table, table, [[0]] * 1000)
    fractions = np.arccos(targets.atoms.clip(-1, 1)) / np.pi
    assert fractions.shape == (1000, 5)
    levels = np.linspace(0, 1, 6)
    np.testing.assert_allclose(np.quantile(fractions, levels), levels, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(fractions.T), np.eye(5), atol=0.12)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(("draws", "share"), [(1, np.arccos(0.5) / np.pi), (64, 0)])
def test_implicit_targets_choose_by_the_mean_of_separate_draws(draws, share, double):
    agent = tiny_agent(distribution="iqn", target_quantiles=2, policy_quantiles=draws, double=double, gamma=1.0)
    table = [[(0, 0), (0, 0)], [(0.5, 0), (-1, 1)]]  # a sure 0.5, or cos πτ
    targets, _, _ = evaluate(agent, table, table, [[0]] * 2000)
    gambles = (targets.atoms != 0.5).all(axis=1)
    assert gambles.mean() == pytest.approx(share, abs=0.04)
    # Had the target's own fractions made the choice, the gambles taken would look better than they are.
    assert targets.atoms[gambles].sum() / targets.atoms.size == pytest.approx(0, abs=0.04)


def test_implicit_munchausen_gives_all_actions_the_same_fraction():
    settings = MUNCHAUSEN | {"actions": 2, "gamma": 1.0, "munchausen_temperature": 1.0, "munchausen_scale": 0.0}
    agent = tiny_agent(distribution="iqn", policy_quantiles=512, **settings)
    table = [[(0, 0), (0, 0)], [(1, -1), (-1, 1)]]  # -cos πτ and cos πτ, which cancel under an even policy
    targets, _, _ = evaluate(agent, table, table, [[0]] * 20)
    np.testing.assert_allclose(targets.atoms, np.log(2), atol=0.15)


def test_implicit_loss_sums_over_its_fractions():
    agent, table = tiny_agent(distribution="iqn", quantiles=6, kappa=0.0), [[(0, 0), (0, 0)]] * 2
    _, loss, _ = evaluate(agent, table, table, [[1]] * 2000, terminated=True)
    assert loss == pytest.approx(6 / 2, abs=0.06)
