"""A user's native environment gives the same results in the compiled loop as through Gymnasium's interface."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.toy_tasks import read
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from tiny_agents import run_once

import reverie
from reverie.envs.native.adapter import AsGymnasium
from reverie.envs.native.pool import NativePool
from reverie.envs.native.standard import StandardEnv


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


class Walk(reverie.NativeEnv):
    """Its state is the number of steps taken. Each keyword replaces a space or a method."""

    observation_space, action_space = Discrete(9), Discrete(2)

    def __init__(self, **changes):
        vars(self).update(changes)

    def reset(self, key):
        return 0

    def step(self, state, action, key):
        return state + 1, 1.0, False

    def observe(self, state):
        return state


def compiled_steps(native, actions):
    """The transitions of one instance, along the first axis."""
    pool, key = NativePool(StandardEnv(native), read(AsGymnasium(native)), None), jax.random.key(0)

    def play():
        return jax.lax.scan(
            lambda instances, action: pool.step(instances, action[None], key), pool.reset(key, 1), actions
        )[1]

    actions = jnp.array(actions)
    return jax.tree.map(lambda leaf: leaf[:, 0], run_once(play))


def test_a_state_that_starts_as_integers_can_gain_fractions():
    def step(state, action, key):
        level, total = state
        return (level + 0.25, total + level), total, False

    native = Walk(reset=lambda key: (0, jnp.int32(0)), step=step, observe=lambda state: 0)
    assert compiled_steps(native, [0] * 5).reward.tolist() == [0, 0, 0.25, 0.75, 1.5]


def test_a_state_that_changes_its_shape_is_refused():
    with pytest.raises(reverie.InputError, match=r"shape \(\) becomes \(2,\)"):
        StandardEnv(Walk(step=lambda state, *_: (jnp.ones(2), 0.0, False)))


@pytest.mark.parametrize(
    "changes",
    [
        {"observation_space": Discrete(3)},
        {"action_mask": lambda state: jnp.full(2, state < 2)},
        {"observation_space": Box(0, 9, ()), "observe": lambda state: jnp.sqrt(2.0 - state)},
    ],
    ids=["category", "empty mask", "NaN"],
)
def test_a_step_that_the_hosted_loop_would_refuse_has_no_reward(changes):
    native = Walk(**changes)
    np.testing.assert_array_equal(compiled_steps(native, [0] * 3).reward, [1, 1, np.nan])


def test_a_terminal_state_may_be_outside_its_categories_and_allow_nothing():
    native = Walk(
        observation_space=Discrete(2),
        step=lambda state, *_: (state + 1, 1.0, state == 1),
        action_mask=lambda state: jnp.full(2, state < 2),
    )
    assert compiled_steps(native, [0] * 2).reward.tolist() == [1, 1]


def test_a_large_count_keeps_its_last_digit():
    space, observe = Box(0, 2**31 - 1, (1,), np.int32), lambda state: jnp.array([1_750_000_000 + state])
    steps = compiled_steps(Walk(observation_space=space, observe=observe), [0] * 3)
    assert steps.observation.vector.ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("is_observed", [False, True])
def test_a_dict_of_actions_and_its_mask_for_each_entry(is_observed):
    def mask(state):
        return {"gear": jnp.arange(2) == state % 2, "turn": jnp.array([True, False, True])}

    source = {"action_mask": mask}
    if is_observed:
        space = Dict(action_mask=Dict(gear=MultiBinary(2), turn=MultiBinary(3)))
        source = {"observation_space": space, "observe": lambda state: {"action_mask": mask(state)}}
    native = Walk(
        action_space=Dict(gear=Discrete(2), turn=Discrete(3, start=-1)),
        step=lambda state, action, key: (state + 1, 10.0 * action["gear"] + action["turn"], False),
        **source,
    )
    steps = compiled_steps(native, [0, 5])
    assert steps.observation.mask.tolist() == [[1, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 1]]
    assert steps.reward.tolist() == [-1, 11]
