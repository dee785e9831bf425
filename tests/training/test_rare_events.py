"""Rare, wild and late numbers must not bend the values."""

import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reverie

QUIET = {"eval.episodes": 0}


class Gamble(reverie.NativeEnv):
    """One step, in which the observation is a sign. Action 0 pays 1.4 times it; action 1 pays 10 times it, or 0."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, key):
        return jax.random.rademacher(key, (1,), jnp.float32)

    def step(self, state, action, key):
        return state, state[0] * jnp.where(action, 10 * jax.random.bernoulli(key, 0.1), 1.4), jnp.bool_(True)

    def observe(self, state):
        return state


class Signs(gymnasium.Env):
    """Pays 1 for naming the sign of the first reading, from step `paid_from` on. Step 500 may go wild."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,)), gymnasium.spaces.Discrete(2)

    def __init__(self, reading=None, reward=None, paid_from=0):
        self.reading, self.reward, self.paid_from, self.lived = reading, reward, paid_from, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def show(self):
        self.readings = self.np_random.standard_normal(4, np.float32)
        if self.reading and self.lived == 500:
            self.readings[0] = self.reading
        return self.readings

    def step(self, action):
        self.age, self.lived = self.age + 1, self.lived + 1
        reward = float(self.lived >= self.paid_from and action == (self.readings[0] > 0))
        return self.show(), self.reward if self.reward and self.lived == 500 else reward, self.age == 10, False, {}


def trained(preset, env, steps, folder, settings=None):
    reverie.train(preset, env, steps=steps, out=folder, overrides=QUIET | (settings or {}))
    return reverie.load(folder)


@pytest.mark.parametrize("preset", ["rainbow", "qr-dqn", "iqn"])
def test_a_rare_gain_and_a_rare_loss_are_worth_their_means(preset, tmp_path):
    # Most actions are random, so that each gamble is tried about 2,500 times: a standard error of 0.06.
    policy = trained(preset, Gamble, 12_000, tmp_path, {"agent.epsilon": 0.8, "net.hidden": [32]})
    np.testing.assert_allclose(policy.values([[1.0], [-1.0]]), [[1.4, 1], [-1.4, -1]], atol=0.2)


@pytest.mark.parametrize(
    ("preset", "steps", "kwargs", "least"),
    [
        ("dqn", 4_000, {"reading": 1e9}, 0.93),
        ("dqn", 12_000, {"reward": -1e6}, 0.9),
        ("rainbow", 18_000, {"paid_from": 6_000}, 0.95),
    ],
    ids=["one wild reading", "one wild reward", "late rewards"],
)
def test_signs_are_learned_despite(preset, steps, kwargs, least, tmp_path):
    with warnings.catch_warnings(action="error", category=reverie.ReverieWarning):
        policy = trained(preset, Signs, steps, tmp_path, {"env.kwargs": kwargs})
    readings = np.random.default_rng(0).standard_normal((2000, 4), np.float32)
    assert (policy(readings) == (readings[:, 0] > 0)).mean() >= least
