import dataclasses

import gymnasium
import numpy as np
import pytest
from made_envs import env_of
from run_folders import assert_same_run, interrupt, rows, train_tiny

import reverie
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.repeating import Repeating


class Marks(gymnasium.Env):
    count = 0

    def step(self, action):
        self.count += 1
        return self.count, np.True_, False, False, {f"at {self.count}": 1, "count": self.count}


def test_infos_merge_and_flags_add_up_as_numbers():
    assert Repeating(Marks(), 2).step(0) == (2, 2, False, False, {"at 1": 1, "at 2": 1, "count": 2})


def test_a_reused_reward_array_and_no_info_are_fine_and_a_malformed_result_passes_through():
    env, reward = Marks(), np.zeros(1)
    env.step = lambda action: (0, np.add(reward, 1, out=reward), False, False, None)
    assert Repeating(env, 3).step(0) == (0, 6, False, False, {})
    for result in (None, (0, 1, False, {}), (0, None, False, False, {})):
        env.step = lambda action, own=result: own
        assert Repeating(env, 3).step(0) is result


def test_a_skip_repeats_the_action_sums_the_rewards_and_stops_with_the_episode():
    config = EnvConfig(id="CartPole-v1", frame_skip=4)
    env, plain, rewards, has_ended = env_of(config), gymnasium.make("CartPole-v1"), [], False
    env.reset(seed=0), plain.reset(seed=0)
    while not has_ended:
        _, reward, has_ended, *_ = env.step(0)
        rewards.append(reward)
    length = next(step for step in range(1, 100) if plain.step(0)[2])
    assert length == 11 and rewards == [4, 4, 3]
    np.testing.assert_array_equal(env.unwrapped.state, plain.unwrapped.state)
    limited = env_of(dataclasses.replace(config, max_steps=2))
    limited.reset(seed=0)
    assert [limited.step(action)[1:4] for action in (0, 1)] == [(4, False, False), (4, False, True)]


def test_a_skip_counts_as_one_step_in_a_native_environment_too():
    env = env_of(EnvConfig(id="DistShift-v0", frame_skip=3, max_steps=4))
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(4)] == [False, False, False, True]


def test_a_run_leaves_the_jax_version_and_resumes_exactly(tmp_path):
    arguments = ({"env.frame_skip": 3}, "dqn", "CartPole-v1")
    whole = train_tiny(tmp_path / "whole", *arguments)
    interrupt(lambda callbacks: train_tiny(tmp_path / "parts", *arguments, callbacks=callbacks), 200)
    assert_same_run(reverie.resume(tmp_path / "parts"), whole)
    episodes = rows(whole, "episodes.csv")
    assert episodes and all(-(-float(row["return"]) // 3) == int(row["length"]) for row in episodes)
    assert reverie.load(whole).frame_skip == 3


def test_atari_is_refused():
    with pytest.raises(reverie.InputError, match="four frames already"):
        env_of(EnvConfig(id="ALE/Pong-v5", frame_skip=2))
