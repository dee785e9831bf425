"""State that an environment keeps outside `reset(seed=...)`: in generators, across episodes and in wrappers."""

import contextlib
import random

import gymnasium
import numpy as np
import pytest
from envs import stateful_tasks
from envs.stateful_tasks import BrokenPipe, Calendar, GlobalDice, Match, RareDice, Shift, SpaceDice
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, TransformReward
from made_envs import source_of

from reverie import InputError, ReverieWarning, RunError
from reverie.envs.config import EnvConfig
from reverie.envs.hosted import pool as pools
from reverie.envs.hosted.pool import HostedPool
from reverie.envs.hosted.randomness import restore_generators

pytestmark = pytest.mark.filterwarnings("error::reverie.ReverieWarning")


def opened(factory, **settings):
    return contextlib.closing(source_of(EnvConfig(**settings), factory))


@contextlib.contextmanager
def started(factory, count=1, seed=0, **settings):
    with opened(factory, **settings) as source:
        pool = HostedPool(source.instances(count), seed)
        pool.start()
        yield pool


@contextlib.contextmanager
def resumed(factory, pool):
    """A pool of new instances that goes on from `pool`, and which of its episodes were lost."""
    with opened(factory) as source:
        again = HostedPool(source.instances(len(pool.instances)), pool.seed)
        yield again, again.restore(pool.open_episodes(), pool.finished_episodes(), 0).tolist()


def rewards(pool, steps, pause_every=None):
    """At a pause, other code draws from the global generators."""
    rows = []
    for step in range(steps):
        rows.append([outcome.reward for outcome in pool.step([0] * len(pool.instances), step)])
        if pause_every and step % pause_every == 0:
            restore_generators()
            np.random.normal(), random.random()
    return np.array(rows)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("factory", [GlobalDice, SpaceDice, RareDice])
def test_a_seed_repeats_whatever_generator_is_drawn_from_and_wherever_the_run_pauses(factory, count):
    played = []
    for seed, pause_every in [(0, None), (0, 11), (1, None)]:
        with started(factory, count, seed) as pool:
            played.append(rewards(pool, 330, pause_every)[-30:])
    assert np.array_equal(played[0], played[1]) and not np.array_equal(played[0], played[2])
    assert len(np.unique(played[0])) > 25 * count


@pytest.mark.parametrize("factory", [GlobalDice, SpaceDice])
def test_a_resume_goes_on_with_the_same_draws(factory):
    with started(factory, 3) as pool:
        rewards(pool, 250)
        with resumed(factory, pool) as (again, lost):
            assert not any(lost) and np.array_equal(rewards(again, 20), rewards(pool, 20))


def test_the_callers_global_generators_are_left_as_they_were():
    def draws(between):
        np.random.seed(5), random.seed(5), np.random.normal()
        between()
        return np.random.normal(), np.random.rand(), random.random()

    def play():
        with started(GlobalDice, 2) as pool:
            rewards(pool, 10)

    assert draws(play) == draws(lambda: None)


def test_every_instance_in_every_process_draws_the_same_world():
    wages = set()
    for subprocess in (False, True):
        with started(None, 2 - subprocess, id=f"{stateful_tasks.__file__}:DrawnWorld", subprocess=subprocess) as pool:
            wages |= set(rewards(pool, 1).ravel())
    assert len(wages) == 1


def test_a_world_from_a_generator_that_nothing_can_seed_gets_a_warning():
    def lake(seed=None):
        return gymnasium.make("FrozenLake-v1", desc=generate_random_map(12, seed=seed))

    with pytest.warns(ReverieWarning, match="built with another `desc`"), started(lake):
        pass
    with started(lake, 2, kwargs={"seed": 3}):
        pass


def test_a_constructor_that_resets_has_built_no_world():
    def make():
        env = gymnasium.make("CartPole-v1")
        env.reset()
        return env

    with started(make, 2) as pool:
        assert rewards(pool, 1).tolist() == [[1, 1]]


def test_training_meets_an_instance_that_the_trial_has_not_touched():
    with started(Calendar) as pool:
        assert rewards(pool, 21)[6::7, 0].tolist() == [0, 1, 2]


def test_a_resume_warns_of_state_that_was_carried_between_episodes():
    with started(Calendar) as pool:
        rewards(pool, 24)
        with pytest.warns(ReverieWarning, match="carries state.*starts again"), resumed(Calendar, pool):
            pass


def test_an_endless_episode_is_logged_only_so_far_and_then_truncated_by_a_resume(monkeypatch):
    monkeypatch.setattr(pools, "MAX_REPLAYED_STEPS", 20)

    def endless():
        return Shift(length=None)

    with started(endless) as pool:
        rewards(pool, 20)
        with resumed(endless, pool) as (again, lost):
            assert (lost, again.frames[0].age) == ([False], 20)
        rewards(pool, 30)
        assert (len(pool._actions[0]), len(pool.open_episodes().actions)) == (20, 0)
        with pytest.warns(ReverieWarning, match="at most 20 steps"), resumed(endless, pool) as (again, lost):
            assert (lost, again.frames[0].age) == ([True], 0)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 9)])
def test_one_object_serves_as_one_instance_and_is_refused_as_a_second(wrap):
    env, closings = Shift(), []
    env.close = lambda: closings.append(1)
    with opened(lambda: wrap(env)) as source:
        source.instances(1)
        with pytest.raises(InputError, match="same environment twice"):
            source.instances(1)
        assert not closings
    assert closings == [1]


@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward])
def test_running_statistics_are_refused_unless_they_are_frozen_or_the_run_is_stored(wrapper):
    def make(is_running=True):
        env = wrapper(Shift())
        env.update_running_mean = is_running
        return TimeLimit(env, 9)

    with pytest.raises(InputError, match=f"{wrapper.__name__}.*not saved.*Leave the wrapper out"):
        source_of(EnvConfig(), make)
    spaces = source_of(EnvConfig(kwargs={"is_running": False}), make).spaces
    with pytest.warns(ReverieWarning, match="not saved"):
        source_of(EnvConfig(), make, stored=spaces)


@pytest.mark.parametrize(
    ("factory", "limit"),
    [
        (Match, None),
        (lambda: TimeLimit(Match(), 500), 500),
        (lambda: TimeLimit(Shift(), 50_000), 50_000),
        (lambda: TransformReward(gymnasium.make("MountainCar-v0"), abs), 200),
    ],
)
def test_a_step_limit_counts_only_where_no_wrapper_can_outlast_it(factory, limit):
    assert source_of(EnvConfig(), factory).max_steps == limit


def test_a_failing_close_hides_no_error_and_keeps_no_other_instance_open():
    with (
        pytest.warns(ReverieWarning, match=r"close\(\) raised (BrokenPipe|ZeroDivision)Error") as caught,
        pytest.raises(RunError, match=r"step\(\), at step 31 of the run"),
        started(BrokenPipe, 2) as pool,
    ):
        pool.instances[1].env.steps = 30
        pool.instances[0].env.close = lambda: 1 / 0 if pool.instances[1].env.steps > 30 else None
        pool.step([0, 0], 29)
    assert len(caught) == 2
