"""With `jax_enable_x64`, an agent stays as it is, and an environment gets its 64 bits."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from run_folders import assert_same_run, interrupt, rows, train_tiny

import reverie


class Fine(reverie.NativeEnv):
    """Pays 1 at each step, unless its state is rounded to 32 bits."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    max_steps = 5

    def reset(self, key):
        return jnp.ones(1)

    def step(self, state, action, key):
        following = state + 1e-12
        return following, (following[0] > state[0]).astype(float), jnp.bool(False)

    def observe(self, state):
        return state


@pytest.fixture
def enable_x64():
    yield functools.partial(jax.config.update, "jax_enable_x64", True)
    jax.config.update("jax_enable_x64", False)


def test_a_run_trains_resumes_and_loads_to_the_same_bits(tmp_path, enable_x64):
    start = functools.partial(train_tiny, settings={"eval.episodes": 2}, steps=200)
    plain, observation = start(tmp_path / "plain"), np.ones(2, np.float32)
    values = reverie.load(plain).values(observation)
    enable_x64()
    interrupt(functools.partial(start, tmp_path / "wide"), 100)
    wide = reverie.resume(tmp_path / "wide")
    assert_same_run(wide, plain)
    np.testing.assert_array_equal(reverie.load(wide).values(observation), values, strict=True)


@pytest.mark.filterwarnings("ignore:This environment cannot be imported again")
def test_a_native_environment_computes_in_64_bits(tmp_path, enable_x64):
    enable_x64()
    run = train_tiny(tmp_path, {"eval.episodes": 2}, env=lambda: Fine(), steps=100)
    assert {row["return"] for row in rows(run, "episodes.csv")} == {"5.0"}
    assert run.eval_returns == {0: 5}
