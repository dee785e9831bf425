import itertools
import math

import numpy as np
import pytest
from envs.toy_tasks import Counter, spaces_for

from reverie.envs.hosted.checked import CheckedEnv, EnvFault


def started(env, max_steps=None, info_keys=()):
    checked = CheckedEnv(env, spaces_for(env.observation_space), max_steps, info_keys)
    checked.reset(seed=0)
    return checked


@pytest.mark.parametrize("reward", [np.float32(2), np.float64(2), np.int8(2), np.array(2.0), np.array([2]), 2])
def test_numpy_rewards_and_flags_become_python_ones(reward):
    outcome = started(Counter(lambda shown, *_: (shown, reward, np.False_, np.array([1]), {}))).receive()
    assert [(type(value), value) for value in outcome[1:4]] == [(float, 2), (bool, False), (bool, True)]


def test_the_step_limit_truncates_each_episode():
    checked = started(Counter(), max_steps=3)
    for _ in range(2):
        assert [checked.receive().truncated for _ in range(3)] == [False, False, True]
        checked.reset(seed=0)


def test_a_termination_at_the_limit_is_not_a_truncation():
    outcome = started(Counter(lambda shown, *_: (shown, 0.0, True, True, {})), max_steps=1).receive()
    assert (outcome.terminated, outcome.truncated) == (True, False)


def test_an_info_value_lasts_until_its_episode_ends():
    checked = started(Counter(lambda *result: (*result[:4], {"won": np.True_}), at=2), info_keys=("won",))
    values = [checked.receive().info[0] for _ in range(3)]
    checked.reset(seed=0)
    np.testing.assert_array_equal([*values, checked.receive().info[0]], [math.nan, 1, 1, math.nan])


def test_the_short_way_agrees_with_the_general_one():
    def outcome(is_plain, rest):
        checked = started(Counter(lambda shown, *_: (shown, *rest)))
        checked._is_plain = is_plain
        try:
            return repr((checked.receive(), checked.given))
        except EnvFault as fault:
            return str(fault)

    rewards, flags = [1.5, 2, np.float32(1e18), -1e18, math.nan, True, None], [False, np.False_, np.True_, 0, None]
    for rest in itertools.product(rewards, flags, flags, [{}, {"score": 1}, {"action_mask": [1, 1]}, None]):
        assert outcome(True, rest) == outcome(False, rest)
