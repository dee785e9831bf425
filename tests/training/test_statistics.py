import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reverie.config.layers import replace
from reverie.loops.learning import MetricSums
from reverie.loops.loop import Rollout
from reverie.settings.config import RunConfig
from reverie.spaces.actions import Actions
from reverie.training.statistics import Evaluation, SeedStatistics

ROWS = 30


def new_statistics(envs=1):
    return SeedStatistics(replace(RunConfig(), {"env.num_envs": envs}), 7, Actions((2,), (0,)), ("loss",))


def rollout(rewards, ends, actions=None, loss=0.0, updates=0):
    actions = np.zeros(np.shape(ends), int) if actions is None else np.array(actions)
    return Rollout(np.array(rewards), np.array(ends), actions, None, MetricSums(np.array([loss]), updates, 0))


def counted_naively(rewards, ends):
    envs, episodes = ends.shape[1], []
    totals, lengths = [0.0] * envs, [0] * envs
    for row, env in np.ndindex(ends.shape):
        totals[env] += float(rewards[row, env])
        lengths[env] += 1
        if ends[row, env]:
            episodes.append(((row + 1) * envs, 7, env, totals[env], lengths[env], ()))
            totals[env], lengths[env] = 0.0, 0
    return episodes


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 1000),
    envs=st.integers(1, 4),
    chance=st.sampled_from([0.0, 0.1, 0.5, 1.0]),
    cuts=st.sets(st.integers(1, ROWS - 1)),
    restores=st.booleans(),
)
def test_episodes_match_a_naive_count_however_the_run_is_divided(seed, envs, chance, cuts, restores):
    random = np.random.default_rng(seed)
    rewards, ends = random.normal(size=(ROWS, envs)), random.random((ROWS, envs)) < chance
    stats, episodes = new_statistics(envs), []
    for start, end in itertools.pairwise([0, *sorted(cuts), ROWS]):
        episodes += stats.enter(rollout(rewards[start:end], ends[start:end]), start * envs)
        if restores:
            saved, stats = stats.snapshot(), new_statistics(envs)
            stats.restore(saved)
    assert episodes == counted_naively(rewards, ends)
    assert stats.close_period()["episodes"] == len(episodes)


def test_metrics_are_means_over_the_period():
    stats = new_statistics()
    stats.enter(rollout([[1.0], [2.0]], [[False], [True]], [[0], [1]], loss=6.0, updates=1), 0)
    stats.enter(rollout([[4.0], [5.0]], [[True], [False]], [[1], [0]], loss=2.0, updates=3), 2)
    expected = {"episodes": 2, "return": 3.5, "length": 1.5, "loss": 2.0, "action_entropy": math.log(2)}
    assert stats.close_period() == pytest.approx(expected)
    assert "loss" not in stats.close_period()


def test_a_goal_is_judged_on_exactly_the_last_twenty_episodes():
    stats = new_statistics()
    stats.enter(rollout([[10.0]] * 19, [[True]] * 19), 0)
    assert not stats.has_reached(0)
    stats.enter(rollout([[30.0]] * 2, [[True]] * 2), 19)
    assert stats.has_reached(12) and not stats.has_reached(12.01)


def test_the_best_actor_outlasts_a_worse_one_and_a_restore():
    stats, restored = new_statistics(), new_statistics()
    for step, mean in [(1, -5.0), (2, -3.0), (3, -4.0)]:
        stats.note_evaluation(Evaluation(step, mean), {"weight": np.array(step)}, {}, mean - 1)
    restored.restore(stats.snapshot())
    assert (restored.best, restored.last, restored.best_actor) == ((2, -3.0), (3, -4.0), {"weight": 2})
    assert restored.metrics == {"eval_return": -4.0, "eval_cvar": -5.0}
