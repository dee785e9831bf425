import gymnasium
import numpy as np
import pytest
from envs.toy_tasks import Counter, spaces_for

from reverie import RunError
from reverie.envs.hosted.checked import CheckedEnv
from reverie.envs.hosted.pool import HostedPool
from reverie.spaces.batches import batch_frames


def pool_of(*envs, seed=0, max_steps=3):
    pool = HostedPool([CheckedEnv(env, spaces_for(env.observation_space), max_steps) for env in envs], seed)
    pool.start()
    return pool


def test_an_episode_ends_on_its_true_last_frame_and_the_next_starts_at_once():
    pool = pool_of(Counter())
    outcomes = [pool.step([1], step)[0] for step in range(4)]
    assert [outcome.frame.vector[0] for outcome in outcomes] == [1, 2, 3, 1]
    assert [outcome.reward for outcome in outcomes] == [1] * 4


def test_every_seed_instance_and_episode_starts_differently():
    starts = []
    for seed in (0, 1):
        pool = pool_of(gymnasium.make("CartPole-v1"), gymnasium.make("CartPole-v1"), seed=seed, max_steps=1)
        for step in (0, 2):
            starts += batch_frames(pool.frames).vector.tolist()
            pool.step([0, 0], step)
    assert len(np.unique(starts, axis=0)) == 8


def test_a_fault_names_the_step_of_the_run_and_of_the_episode():
    pool = pool_of(Counter(), Counter(lambda shown, *rest: (shown * np.nan, *rest), at=5))
    for step in range(0, 8, 2):
        pool.step([0, 0], step)
    with pytest.raises(RunError, match=r"step\(\), at step 10 of the run \(step 2 of the episode\), returned .*NaN"):
        pool.step([0, 0], 8)
