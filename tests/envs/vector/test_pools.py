"""What a vector environment gives the loop, against known answers and against its members run singly."""

import contextlib
import functools
import itertools
import os
import random
import signal

import gymnasium
import numpy as np
import pytest
from envs.vector_tasks import (
    DISABLED,
    MODES,
    NEXT_STEP,
    SAME_STEP,
    AskedWalk,
    Walk,
    Walks,
    asynchronous,
    mask_at,
    synchronous,
)
from gymnasium.wrappers import vector
from made_envs import source_of

from reverie import InputError, ReverieWarning, RunError
from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.inspection import inspect_env
from reverie.envs.names.resolving import resolve_env
from reverie.envs.source import EnvSource
from reverie.envs.vector import pool as vector_pool
from reverie.envs.vector import staggered

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def pool_of():
    with contextlib.ExitStack() as scope:

        def make(factory, groups=1, seed=0, **settings):
            source = EnvSource(EnvConfig(**settings), resolve_env(factory), ("second",), AtariConfig())
            scope.callback(source.close)
            return source.pool(groups, source.batch_size or 3, seed)

        yield make


def play(pool, rows):
    """Each row holds a frame, an action and a result for each member. It takes the highest allowed action."""
    table = []
    while len(table) < rows:
        frames = pool.frames
        actions = [0 if frame.mask is None else int(np.flatnonzero(frame.mask)[-1]) for frame in frames]
        if isinstance(pool, staggered.StaggeredPool):
            pool.play(actions, None, 0)
            table += [[taken[:3] for taken in row] for row in [pool.take_row()] if row]
        else:
            table.append(list(zip(frames, actions, pool.step(actions, len(table) * len(frames)), strict=True)))
    return table


def started(pool):
    pool.start()
    return pool


def assert_is_walk(table, max_steps=None):
    for column in zip(*table, strict=True):
        age = 0
        for frame, action, result in column:
            length = frame.vector[1]
            assert (frame.age, frame.vector[0], result.reward) == (age, age, action + 1)
            assert result.terminated == (age + 1 == length and length % 2 == 0)
            assert result.truncated == (age + 1 in (length, max_steps) and not result.terminated)
            assert frame.mask.tolist() == mask_at(age).tolist()
            assert result.frame.vector.tolist() == [age + 1, length]
            assert result.terminated or result.frame.mask.tolist() == mask_at(age + 1).tolist()
            age = 0 if result.terminated or result.truncated else age + 1


@pytest.mark.parametrize("max_steps", [None, 4])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [synchronous, asynchronous, Walks])
def test_every_step_is_real_and_every_truncation_keeps_its_last_observation_and_mask(kind, mode, max_steps, pool_of):
    table = play(started(pool_of(lambda: kind(mode), groups=2, max_steps=max_steps)), 60)
    assert_is_walk(table, max_steps)
    assert len({tuple(frame.vector[1] for frame, _, _ in column) for column in zip(*table, strict=True)}) == 6
    for frame, _, result in itertools.chain(*table):
        np.testing.assert_equal(result.info, (frame.vector[1] if frame.age else np.nan,))


@pytest.mark.parametrize("member", [Walk, AskedWalk])
@pytest.mark.parametrize("mode", [NEXT_STEP, DISABLED])
@pytest.mark.parametrize("kind", [synchronous, asynchronous])
def test_members_play_the_very_episodes_of_single_environments(kind, mode, member, pool_of):
    ours, singly = (play(started(pool_of(factory)), 50) for factory in (lambda: kind(mode, member), member))
    np.testing.assert_equal(ours, singly)


def test_wrappers_and_nested_observations_are_followed(pool_of):
    def nested():
        space = gymnasium.spaces.Dict(pair=gymnasium.spaces.Tuple([Walk.observation_space]))
        return gymnasium.wrappers.TransformObservation(Walk(), lambda shown: {"pair": (shown,)}, space)

    for mode in MODES:
        env = functools.partial(synchronous, mode, nested)
        pool = pool_of(lambda env=env: vector.DictInfoToList(vector.RecordEpisodeStatistics(env())))
        assert_is_walk(play(started(pool), 30))


@pytest.mark.parametrize("by_call", [False, True])
def test_a_batch_of_its_own_may_give_its_masks_by_a_method(by_call, pool_of):
    def call(self, name):
        return {"action_masks": tuple(mask_at(self.age))}[name]

    method = {"call": call} if by_call else {"action_masks": lambda self: mask_at(self.age)}
    assert_is_walk(play(started(pool_of(type("Asked", (Walks,), {"info": lambda self: {}, **method}))), 30))


@pytest.mark.parametrize(("mode", "calls"), [(NEXT_STEP, 74), (SAME_STEP, 60), (DISABLED, 60)])
def test_one_call_steps_the_whole_batch(mode, calls, pool_of):
    pool = started(pool_of(lambda: Walks(mode, (4, 5, 6))))
    play(pool, 60)
    assert pool.batch.members.envs[0].calls == calls  # the first member's 15 episodes have 14 resets between them


@pytest.mark.parametrize("length", [9, 10**6])
def test_a_member_that_gets_ahead_is_held_back(length, pool_of, monkeypatch):
    monkeypatch.setattr(staggered, "FAR_AHEAD", 5)
    monkeypatch.setattr(staggered, "MAX_LEAD", 20)
    pool = started(pool_of(lambda: Walks(NEXT_STEP, (1, length))))
    table = play(pool, 300)
    assert max(map(len, pool._queues)) < 30
    assert_is_walk(table) if length == 9 else assert_is_walk([row[:1] for row in table])
    for (_, _, result), (following, _, _) in itertools.pairwise(row[1] for row in table):
        assert following.age == (0 if result.truncated else result.frame.age)


def stopped_and_resumed(pool_of, factory, rows=37):
    first, second = started(pool_of(factory)), pool_of(factory)
    play(first, rows)
    return first, second, second.restore(first.open_episodes(), first.finished_episodes(), 0)


@pytest.mark.parametrize("rows", [0, 5, 37])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [*itertools.product([synchronous], MODES), (asynchronous, NEXT_STEP), (Walks, SAME_STEP), (Walks, DISABLED)],
)
def test_a_resume_replays_the_open_episodes(kind, mode, rows, pool_of, monkeypatch):
    monkeypatch.setattr(vector_pool, "RESEEDED_AFTER", 10)
    first, second, lost = stopped_and_resumed(pool_of, lambda: kind(mode), rows)
    assert not lost.any()
    np.testing.assert_equal(play(second, 30), play(first, 30))
    np.testing.assert_equal(*((pool.open_episodes(), pool.finished_episodes()) for pool in (first, second)))


class Unseeded(Walk):
    draws = itertools.count()

    def draw(self):
        return 20 + next(self.draws) % 70


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (Walks, [True] * 3),
        (lambda: Walks(SAME_STEP), [True] * 3),
        (lambda: gymnasium.vector.SyncVectorEnv([Walk, Unseeded, lambda: Walk(99)]), [False, True, True]),
    ],
)
def test_what_cannot_be_replayed_starts_anew_and_is_flagged(factory, expected, pool_of, monkeypatch):
    monkeypatch.setattr(vector_pool, "MAX_REPLAYED_STEPS", 30)
    _, second, lost = stopped_and_resumed(pool_of, factory)
    assert lost.tolist() == expected
    assert all(frame.age == 0 for frame, is_lost in zip(second.frames, lost, strict=True) if is_lost)


def test_draws_from_the_global_generators_repeat_and_leave_the_caller_s_alone(pool_of):
    class Global(Walk):
        def draw(self):
            return np.random.randint(1, 5) + random.randrange(5)

    def lengths(seed):
        table = play(started(pool_of(lambda: synchronous(member=Global), seed=seed)), 20)
        return [frame.vector[1] for frame, _, _ in itertools.chain(*table)]

    np.random.seed(5)
    random.seed(5)
    assert lengths(0) == lengths(0) != lengths(1)
    restore_generators()
    assert (np.random.rand(), random.random()) == (np.random.RandomState(5).rand(), random.Random(5).random())


def test_ctrl_c_does_not_end_the_workers(pool_of):
    pool = started(pool_of(asynchronous))
    for process in pool.batch.members.envs[0].processes:
        os.kill(process.pid, signal.SIGINT)
    assert_is_walk(play(pool, 10))


def spoiled(change, mode=SAME_STEP, call=1, lengths=(9, 9, 9)):
    class Spoiled(Walks):
        def step(self, actions):
            result = list(super().step(actions))
            return change(result) or result if self.calls == call else result

    return functools.partial(Spoiled, mode, lengths)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda result: result[0][1].fill(np.nan), r"at step 8 of the run \(step 3 of the episode in member 1\).*NaN"),
        (lambda result: np.put(result[1], 2, np.inf), "at step 9 of the run.*a reward of inf"),
        (lambda result: result[4]["action_mask"][0].fill(0), "member 0.*allows nothing"),
        (lambda result: [result[0][:2], *result[1:]], "as its observations, but num_envs is 3"),
        (lambda result: [result[0], 1.0, *result[2:]], "as its rewards, but num_envs is 3"),
        (lambda result: result[:4], "did not return 5 values"),
        (lambda result: 1 / 0, "after step 6 of the run, raised ZeroDivisionError"),
        (lambda result: [*result[:3], [True] * 3, {}], r"gave no info\['final_obs'\]"),
        (lambda result: [*result[:3], [True] * 3, {"final_obs": result[0]}], r"gave no info\['final_info'\]"),
    ],
)
def test_a_fault_is_named_with_its_step(change, message, pool_of):
    with pytest.raises(RunError, match=rf"^step\(\), .*{message}"):
        play(started(pool_of(spoiled(change, call=3))), 5)


def test_a_member_may_not_change_its_action_space(pool_of):
    pool = started(pool_of(synchronous))
    pool.batch.members.envs[0].envs[1].action_space = gymnasium.spaces.Discrete(4)
    with pytest.raises(RunError, match=r"member 1.*action_space changed"):
        play(pool, 1)


def test_an_undeclared_mode_is_taken_for_next_step_and_watched(pool_of):
    def undeclared(mode):
        env = Walks(mode, (2, 3))
        env.metadata = {}
        return env

    with pytest.warns(ReverieWarning, match="NEXT_STEP is assumed"):
        assert_is_walk(play(started(pool_of(lambda: undeclared(NEXT_STEP))), 10))
        with pytest.raises(RunError, match="its mode is not NEXT_STEP"):
            play(started(pool_of(lambda: undeclared(SAME_STEP))), 10)


def test_same_step_mode_serves_a_mask_method_until_a_truncation(pool_of):
    assert_is_walk(play(started(pool_of(lambda: synchronous(SAME_STEP, lambda: AskedWalk(6)), max_steps=5)), 12), 5)
    with pytest.raises(RunError, match=r"reset before action_masks\(\)"):
        play(started(pool_of(lambda: synchronous(SAME_STEP, lambda: AskedWalk(3)))), 3)


class Forgetful(Walks):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (synchronous, {"subprocess": True}, "AsyncVectorEnv has processes"),
        (synchronous, {"frame_skip": 2}, "inside each member"),
        (synchronous, {"pixels": True}, "AddRenderObservation"),
        (lambda: asynchronous(shared_memory=False), {}, "AutoresetMode.DISABLED"),
        (lambda: Forgetful(DISABLED, (5, 5)), {}, "reset_mask.*leaves out"),
        (lambda: vector.NormalizeReward(synchronous()), {}, "wrapped in NormalizeReward"),
        (lambda: asynchronous(member=lambda: gymnasium.wrappers.NormalizeObservation(Walk())), {}, "wrapped in Norm"),
        (lambda: synchronous(SAME_STEP, lambda: gymnasium.wrappers.TimeLimit(AskedWalk(4), 3)), {}, "has a time limit"),
        (lambda: gymnasium.make_vec("Pendulum-v1", 2), {}, "is continuous"),
        (spoiled(lambda result: result[0][2].fill(np.nan)), {}, "step 1 of a trial episode.*NaN"),
    ],
)
def test_what_cannot_work_is_refused_in_the_trial(factory, settings, message):
    with pytest.raises(InputError, match=message):
        source_of(EnvConfig(**settings), factory)


def test_the_limit_is_the_longest_of_any_member():
    members = [lambda limit=limit: gymnasium.wrappers.TimeLimit(Walk(), limit) for limit in (3, 7)]
    assert source_of(EnvConfig(), lambda: gymnasium.vector.SyncVectorEnv(members)).max_steps == 7
    assert source_of(EnvConfig(), lambda: gymnasium.vector.SyncVectorEnv([*members, Walk])).max_steps is None


@pytest.mark.parametrize("mode", MODES)
def test_random_play_finds_what_it_finds_in_a_single_environment(mode, monkeypatch):
    monkeypatch.setattr("reverie.envs.inspection.SLOW_SECONDS", np.inf)
    ours, singly = (inspect_env(source_of(EnvConfig(), make), 200) for make in (lambda: synchronous(mode), Walk))
    assert (ours.sample.returns, ours.findings) == (singly.sample.returns, singly.findings)
    assert not inspect_env(source_of(EnvConfig(), lambda: Walks(mode)), 200).findings
