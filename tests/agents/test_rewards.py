import jax
import numpy as np
import pytest

from reverie.agents.rewards import RewardScaler, return_range
from reverie.spaces.data import Transition

BLOCKS, ROWS, ENVS = 20, 5, 2
SHAPE = (BLOCKS * ROWS, ENVS)
PROBE = np.float32([-1e4, -0.5, 0, 3])
NEVER = np.zeros(SHAPE, bool)
EVERY_TENTH = np.broadcast_to(np.arange(SHAPE[0])[:, None] % 10 == 9, SHAPE)


@jax.jit
def _learn(scaler, rewards, terminated, truncated, gamma):
    steps = Transition(None, None, rewards, terminated, truncated, None)
    blocks = jax.tree.map(lambda leaf: leaf.reshape(BLOCKS, ROWS, ENVS), steps)
    statistics, _ = jax.lax.scan(lambda old, new: (scaler.update(old, new, gamma), None), scaler.start(ENVS), blocks)
    return scaler(statistics, PROBE), return_range(statistics.extremes, gamma)


def learn(mode, rewards, terminated=NEVER, truncated=NEVER, gamma=0.9):
    """What becomes of PROBE after these rewards, and the range of returns."""
    rewards = np.broadcast_to(np.float32(rewards), SHAPE)
    return jax.device_get(_learn(RewardScaler(mode, True), rewards, terminated, truncated, np.float32(gamma)))


def sparse_rewards():
    random = np.random.default_rng(0)
    return random.normal(10, 30, SHAPE) * (random.random(SHAPE) < 0.3), random.random(SHAPE) < 0.1


@pytest.mark.parametrize(("mode", "expected"), [("raw", PROBE), ("clip", (-1, -0.5, 0, 1)), ("sign", (-1, -1, 0, 1))])
def test_fixed_modes_ignore_the_data(mode, expected):
    np.testing.assert_array_equal(learn(mode, *sparse_rewards())[0], expected)


def test_scale_divides_by_the_mean_size_of_the_rewards_that_are_not_zero():
    rewards, terminated = sparse_rewards()
    expected = PROBE / np.abs(rewards[rewards != 0]).mean()
    np.testing.assert_allclose(learn("scale", rewards, terminated)[0][1:], expected[1:], rtol=1e-5)


@pytest.mark.parametrize("row", [0, 50])
def test_one_wild_reward_is_clipped_and_leaves_the_unit_and_the_range_near_the_others(row):
    rewards = np.ones(SHAPE)
    rewards[row, 0] = -1e6
    scaled, (low, _) = learn("scale", rewards)
    assert scaled[3] == pytest.approx(3, rel=0.4) and scaled[0] / scaled[3] == pytest.approx(-100 / 3)
    assert low > -200


@pytest.mark.parametrize(("rows", "counted"), [([10, 40, 70], -1e4), ([10, 15, 20, 25], -100), (slice(20, None), -1e4)])
def test_a_large_reward_counts_in_full_if_it_recurs_or_stays_but_not_after_one_incident(rows, counted, monkeypatch):
    monkeypatch.setattr("reverie.agents.rewards.INCIDENT_STEPS", 50)
    rewards = np.ones(SHAPE, np.float32)
    rewards[rows, 0] = -1e4
    scaled, _ = _learn.__wrapped__(RewardScaler("scale", True), rewards, NEVER, NEVER, np.float32(0.9))
    assert scaled[0] / scaled[3] == pytest.approx(counted / 3)


def test_normalise_divides_by_the_deviation_of_the_discounted_sum_and_clips():
    (rewards, terminated), sums, running = sparse_rewards(), [], 0
    for reward, ends in zip(rewards, terminated, strict=True):
        sums.append(0.9 * running + reward)
        running = np.where(ends, 0, sums[-1])
    expected = np.clip(PROBE / np.std(sums), -10, 10)
    np.testing.assert_allclose(learn("normalise", rewards, terminated)[0], expected, rtol=1e-4)


@pytest.mark.parametrize("mode", ["scale", "normalise"])
def test_before_any_reward_the_unit_is_one_and_the_range_has_a_width(mode):
    scaled, (low, high) = learn(mode, 0)
    np.testing.assert_array_equal(scaled[1:], PROBE[1:])
    assert low <= 0 <= high and low < high


def test_a_sum_that_never_varies_does_not_push_rewards_past_the_clip():
    scaled, _ = learn("normalise", 3, terminated=~NEVER)
    assert scaled[3] == pytest.approx(10, rel=1e-4)
    assert scaled[1] == pytest.approx(-10 / 6, rel=1e-4)


@pytest.mark.parametrize(("reward", "expected"), [(2, (0, 20)), (-300, (-3000, 0))])
def test_the_range_reaches_through_time_limits_but_never_past_what_is_possible(reward, expected):
    np.testing.assert_allclose(learn("raw", reward, truncated=EVERY_TENTH)[1], expected, rtol=1e-4)


@pytest.mark.parametrize(("gamma", "ending"), [(0.99, "terminated"), (1.0, "terminated"), (1.0, "truncated")])
def test_the_range_of_short_episodes_holds_their_return_with_a_modest_margin(gamma, ending):
    low, high = learn("raw", 1, gamma=gamma, **{ending: EVERY_TENTH})[1]
    best = sum(gamma**step for step in range(10))
    assert low == 0
    assert best < high < 1.5 * best


def test_the_range_is_of_the_clipped_rewards():
    np.testing.assert_allclose(learn("clip", 50)[1], (0, 10), rtol=1e-4)


def test_magnify_makes_small_returns_fifty_and_leaves_large_ones_to_the_mean_reward():
    np.testing.assert_allclose(learn("magnify", 0.2 * EVERY_TENTH, EVERY_TENTH)[0][-1], 3 * 50 / 0.2, rtol=1e-5)
    np.testing.assert_allclose(learn("magnify", 0.2, gamma=0.999)[0][-1], 3 / 0.2, rtol=1e-5)
