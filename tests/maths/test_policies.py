import jax
import numpy as np
import pytest

from reverie.maths.policies import epsilon_greedy, greedy, soft_policy

VALUES = np.float32([1, 5, 3, 3])
MASK = np.array([True, False, True, True])
TEMPERATURE = np.float32(0.03)
choose = jax.jit(jax.vmap(epsilon_greedy, (None, None, None, 0)))
soften = jax.jit(soft_policy)


def test_greedy_takes_the_best_allowed_action_and_the_lowest_of_a_tie():
    assert jax.jit(greedy)(VALUES, None) == 1
    assert jax.jit(greedy)(VALUES, MASK) == 2


@pytest.mark.parametrize(
    ("mask", "epsilon", "expected"),
    [
        (None, 0, (0, 1, 0, 0)),
        (None, 0.5, (1 / 8, 5 / 8, 1 / 8, 1 / 8)),
        (MASK, 0.5, (1 / 6, 0, 4 / 6, 1 / 6)),
        (MASK, 1, (1 / 3, 0, 1 / 3, 1 / 3)),
    ],
)
def test_exploration_is_even_over_the_allowed_actions(mask, epsilon, expected):
    axis = (np.arange(12, dtype=np.float32) + 0.5) / 12
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    actions = choose(VALUES, mask, np.float32(epsilon), grid)
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / len(grid), expected)


def test_the_extreme_draws_still_give_allowed_actions():
    draws = np.float32([[0, 0], [0, np.nextafter(np.float32(1), np.float32(0))]])
    assert choose(VALUES, np.array([False, True, True, False]), np.float32(1), draws).tolist() == [1, 2]


def test_soft_policy_and_its_scaled_logarithm():
    _, scaled = soften(np.float32([1, 1.02, -1]), None, TEMPERATURE)
    np.testing.assert_allclose(scaled, [-0.032431, -0.012431, -2.032431], atol=1e-5)
    policy, _ = soften(np.float32([2, 2.03, 1]), None, TEMPERATURE)
    np.testing.assert_allclose(policy, [0.268941, 0.731059, 0], atol=1e-5)


def test_the_logarithm_stays_exact_where_the_policy_underflows():
    policy, scaled = soften(np.float32([1000, 0, -1000]), None, TEMPERATURE)
    np.testing.assert_array_equal(policy, [1, 0, 0])
    np.testing.assert_allclose(scaled, [0, -1000, -2000], rtol=1e-6)


def test_soft_policy_leaves_out_masked_actions():
    policy, scaled = soften(VALUES, MASK, np.float32(2))
    weights = np.exp(VALUES / 2) * MASK
    np.testing.assert_allclose(policy, weights / weights.sum(), atol=1e-6)
    np.testing.assert_allclose(scaled, np.where(MASK, VALUES - 2 * np.log(weights.sum()), 0), atol=1e-5)
