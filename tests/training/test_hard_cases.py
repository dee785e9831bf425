"""Tasks and environments that are reasonable, yet break a simple implementation."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly

import reverie
from reverie.settings.plan import make_plan


class Invest(gymnasium.Env):
    """Pay 10 now to earn 1.2 at each of ten steps, or do neither. No running sum comes near the return of 12."""

    observation_space, action_space = gymnasium.spaces.Discrete(22), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        self.owns = action if self.age == 0 else self.owns
        reward, self.age = self.owns * (1.2 if self.age else -10), self.age + 1
        return self.age % 11 + 11 * self.owns, reward, self.age == 11, False, {}


class Arrivals(reverie.NativeEnv):
    """Keeps a key in its state, and uses a sampler that only JAX's default generator has."""

    observation_space, action_space, max_steps = gymnasium.spaces.Box(0, 50, (1,)), gymnasium.spaces.Discrete(2), 10

    def reset(self, key):
        return jnp.int32(0), key

    def step(self, state, action, key):
        kept, used = jax.random.split(state[1])
        count = jax.random.poisson(used, 1.0) + jax.random.poisson(key, 2.0)
        return (count, kept), count, False

    def observe(self, state):
        return jnp.array([state[0]], jnp.float32)


class Impure(Arrivals):
    """It calls back into Python in a way that works for one copy, and not for a batch."""

    def step(self, state, action, key):
        return state, jax.pure_callback(np.float32, jax.ShapeDtypeStruct((), np.float32), action), False

    def observe(self, state):
        return jnp.zeros(1)


def magnified_cartpole():
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: 500 * seen, None)


@pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")
def test_the_support_reaches_a_payoff_that_follows_its_cost(tmp_path):
    settings = {"agent.gamma": 0.99, "agent.epsilon": 0.5, "net.hidden": [32]}
    policy = reverie.load(train_briefly(Invest, tmp_path, settings, preset="c51", steps=8000))
    assert policy.values(12).max() == pytest.approx(1.2 * (1 - 0.99**10) / 0.01, abs=0.5)
    assert policy(0) == 1


def test_a_native_environment_may_keep_keys_and_use_any_sampler(tmp_path):
    run = train_briefly(Arrivals, tmp_path, steps=500)
    reverie.resume(run, steps=1000, env=Arrivals)
    assert np.mean([row["return"] for row in episodes(run)]) == pytest.approx(30, abs=2)


def test_a_run_that_cannot_compile_leaves_its_folder_free(tmp_path):
    with pytest.raises(reverie.InputError, match=r"(?s)Could not compile.*pure JAX"):
        train_briefly(Impure, tmp_path)
    assert not (tmp_path / "config.toml").exists()


def test_settings_tuned_for_an_id_do_not_reach_a_factory_that_wraps_it():
    plans = [make_plan("dqn", env, []) for env in ("CartPole-v1", f"{__file__}:magnified_cartpole")]
    assert [plan.config.agent.normalise_observations for plan in plans] == [False, True]
