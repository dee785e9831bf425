import functools
import math

import gymnasium
import jax
import numpy as np
import pytest

from reverie.envs.tasks.classic import JAX_VERSIONS

# Boxes of states that reach past each task's goal, walls and speed limits.
STATES = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Acrobot-v1": ([-math.pi, -math.pi, -6, -12], [math.pi, math.pi, 6, 12]),
}
every_jax_version = pytest.mark.parametrize("env_id", sorted(STATES))


@functools.cache
def jax_version_step(env_id):
    jax_version = JAX_VERSIONS[env_id]()

    def step(state, action):
        state, reward, terminated = jax_version.step(state, action, jax.random.key(0))
        return jax_version.observe(state), reward, terminated

    return jax.jit(jax.vmap(step))


def compare_steps(env_id, states, actions, tolerance=1e-5):
    """Steps both from each state; returns Gymnasium's observations and terminations."""
    states, original, results = np.float32(states), gymnasium.make(env_id).unwrapped, []
    for state, action in zip(states, actions, strict=True):
        original.reset(seed=0)
        original.state = np.float64(state)
        results.append(original.step(int(action))[:3])
    observations, rewards, terminated = map(np.array, zip(*results, strict=True))
    found = jax_version_step(env_id)(states, np.int32(actions))
    np.testing.assert_allclose(found[0], observations, atol=tolerance, rtol=tolerance, strict=True)
    np.testing.assert_array_equal(found[1], rewards)
    np.testing.assert_array_equal(found[2], terminated)
    return observations, terminated


def random_steps(env_id, low, high, tolerance=1e-5):
    random = np.random.default_rng(0)
    actions = random.integers(JAX_VERSIONS[env_id].action_space.n, size=1000)
    return compare_steps(env_id, random.uniform(low, high, (1000, len(low))), actions, tolerance)


def test_every_jax_version_is_compared():
    assert set(JAX_VERSIONS) == set(STATES)


@every_jax_version
def test_spaces_and_step_limit_match(env_id):
    jax_version, original = JAX_VERSIONS[env_id](), gymnasium.make(env_id)
    assert jax_version.observation_space == original.observation_space
    assert jax_version.action_space == original.action_space
    assert jax_version.max_steps == original.spec.max_episode_steps


@every_jax_version
def test_first_observations_have_the_same_distribution(env_id):
    jax_version, original = JAX_VERSIONS[env_id](), gymnasium.make(env_id)
    first = jax.jit(jax.vmap(lambda seed: jax_version.observe(jax_version.reset(jax.random.key(seed)))))(
        np.arange(2000)
    )
    expected = np.array([original.reset(seed=seed)[0] for seed in range(2000)])
    spread = np.ptp(expected, axis=0)
    for fraction, tolerance in [(0, 0.01), (0.25, 0.06), (0.5, 0.06), (0.75, 0.06), (1, 0.01)]:
        gap = np.quantile(first, fraction, axis=0) - np.quantile(expected, fraction, axis=0)
        assert (np.abs(gap) <= tolerance * spread).all()


@every_jax_version
def test_steps_match_along_played_episodes(env_id):
    original, states = gymnasium.make(env_id), []
    actions = np.random.default_rng(0).integers(original.action_space.n, size=1000)
    original.reset(seed=0)
    for action in actions:
        states.append(np.array(original.unwrapped.state))
        if any(original.step(int(action))[2:4]):
            original.reset()
    compare_steps(env_id, states, actions)


@every_jax_version
def test_steps_match_across_the_state_space_terminal_ones_included(env_id):
    _, terminated = random_steps(env_id, *STATES[env_id], tolerance=1e-4)
    assert 10 < terminated.sum() < 990


def test_the_cart_leaves_the_track_on_both_sides():
    observations, terminated = random_steps("CartPole-v1", [-2.5, -3, -0.01, -0.1], [2.5, 3, 0.01, 0.1])
    assert set(np.sign(observations[terminated, 0])) == {-1, 1}


def test_the_car_stops_at_the_left_wall_and_keeps_to_the_speed_limit():
    states = [[-1.19, -0.05], [-1.2, 0], [-1, 0.07], [0, -0.07], [0.59, 0.05], [0.55, -0.01]]
    observations, terminated = compare_steps("MountainCar-v0", states, [0, 2, 2, 0, 2, 0])
    np.testing.assert_allclose(observations[[0, 2, 3], 1], [0, 0.07, -0.07])
    np.testing.assert_allclose(observations[[0, 4], 0], [-1.2, 0.6])
    assert terminated.tolist() == [False, False, False, False, True, False]


def test_the_acrobot_keeps_to_its_speed_limits():
    high = np.array([1, 1, 4, 9]) * math.pi
    # At these speeds one step magnifies float32's rounding a thousandfold.
    observations, _ = random_steps("Acrobot-v1", -high, high, tolerance=1e-2)
    np.testing.assert_allclose(observations[:, 4:].max(axis=0), high[2:], rtol=1e-6)
    np.testing.assert_allclose(observations[:, 4:].min(axis=0), -high[2:], rtol=1e-6)
