"""A user's native environment gives the same results in the compiled loop as through Gymnasium's interface."""

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

import reverie
from reverie.envs.adapter import AsGymnasium


class Lengths(reverie.NativeEnv):
    """Pays the largest gap between two ways to square many short vectors, which is 0."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, key):
        return jnp.floor(10 * jax.random.uniform(key, (40_000, 3)))

    def step(self, points, action, key):
        by_product = jax.vmap(lambda point: jnp.square(jnp.eye(3) @ point).sum())(points)
        by_hand = sum(points[:, axis] ** 2 for axis in range(3))
        return points, jnp.abs(by_product - by_hand).max(), True

    def observe(self, points):
        return jnp.zeros(1)


@pytest.mark.shipped_compiler
def test_large_sums_are_right_outside_the_compiled_loop():
    env = AsGymnasium(Lengths())
    env.reset(seed=0)
    assert env.step(0)[1] == 0
