"""What the compiled and the hosted loop must both do."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.brief_runs import SETTINGS, episodes, train_briefly
from gymnasium.spaces import Box, Discrete

import reverie
from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.loops.compiled import CompiledLoop
from reverie.loops.hosted import HostedLoop
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import read_policy
from reverie.storage.archive import Archive
from reverie.storage.checkpoints import load_checkpoint, save_checkpoint
from reverie.storage.folder import RunFolder

both_loops = pytest.mark.parametrize("native", [True, False], ids=["compiled", "hosted"])


class OneState(reverie.NativeEnv):
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    max_steps = 5

    def reset(self, key):
        return jnp.ones(1)

    def step(self, state, action, key):
        return state, 1.0, False

    def observe(self, state):
        return state


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    @functools.cache
    def train(native, seed, seeds=1, threads=1, attempt=1):
        settings = {"env.native": native, "env.num_envs": 2, "train.threads": threads}
        return train_briefly("CartPole-v1", tmp_path_factory.mktemp("run"), settings, seed=seed, seeds=seeds)

    return train


def bits(run, seed):
    return {name: array.tobytes() for name, array in read_policy(run, seed).arrays.items()}


@both_loops
@pytest.mark.shipped_compiler
def test_values_look_past_a_time_limit(tmp_path, native):
    run = train_briefly(OneState, tmp_path, {"env.native": native}, steps=5000)
    assert read_policy(run).config.env.native == native
    assert {(row["return"], row["length"]) for row in episodes(run)} == {(5, 5)}
    np.testing.assert_allclose(reverie.load(run).values([1]), 1 / (1 - 0.9), atol=0.1)


@both_loops
def test_one_seed_gives_the_same_bits_twice(cartpole, native):
    first, second = cartpole(native, 5), cartpole(native, 5, attempt=2)
    assert bits(first, 5) == bits(second, 5)
    assert episodes(first) == episodes(second) != []


@both_loops
def test_each_seed_of_several_trains_in_its_own_way(cartpole, native):
    run = cartpole(native, 3, seeds=3, threads=2)
    assert bits(run, 3) != bits(run, 4) != bits(run, 5) != bits(run, 3)
    assert len({tuple(row["length"] for row in episodes(run, seed)) for seed in (3, 4, 5)}) == 3


@both_loops
def test_the_odd_seed_of_an_uneven_split_trains_as_it_would_alone(cartpole, native):
    together, alone = cartpole(native, 3, seeds=3, threads=2), cartpole(native, 5)
    assert bits(together, 5) == bits(alone, 5)
    assert episodes(together, 5) == episodes(alone)


def test_seeds_side_by_side_differ_from_other_groupings_only_by_rounding(cartpole):
    together, split = cartpole(True, 3, seeds=3), cartpole(True, 3, seeds=3, threads=2)
    assert episodes(together) == episodes(split)
    for seed in (3, 4, 5):
        expected = read_policy(split, seed).arrays
        for name, array in read_policy(together, seed).arrays.items():
            np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)


def test_seeds_side_by_side_each_start_from_their_own_saved_weights(cartpole, tmp_path):
    source = cartpole(True, 3, seeds=3, threads=2)
    settings = {"env.num_envs": 2, "train.threads": 2, "train.init_from": source.folder, "optimiser.learning_rate": 0}
    run = train_briefly("CartPole-v1", tmp_path, settings, seed=3, seeds=3)
    for seed in (3, 4, 5):
        weights = {name: array for name, array in bits(source, seed).items() if "network" in name}
        assert weights and weights.items() <= bits(run, seed).items()


def test_subprocess_copies_give_the_same_run(cartpole, tmp_path):
    run = train_briefly("CartPole-v1", tmp_path, {"env.subprocess": True, "env.num_envs": 2}, seed=5)
    in_process = cartpole(False, 5)
    assert (run.folder / "episodes.csv").read_bytes() == (in_process.folder / "episodes.csv").read_bytes()
    assert bits(run, 5) == bits(in_process, 5)


@both_loops
def test_the_replay_stays_where_it_is_through_saves_and_steps(tmp_path, native):
    settings = SETTINGS | {"env.native": native, "replay.capacity": 300_000, "train.device": "cpu"}
    plan, folder = make_plan("dqn", "CartPole-v1", [Layer("test", settings)]), RunFolder(tmp_path)
    config, source = plan.config, plan.source

    def build():
        player = build_player(config, source.spaces)
        return CompiledLoop(config, player, source.native) if native else HostedLoop(config, player, source)

    def address(loop):
        return loop.snapshot()[0]["learner/replay/ring/frames/vector"].ctypes.data

    def assert_stays(loop, step):
        first = address(loop)
        loop.actors()
        save_checkpoint(folder, step, Archive(loop.snapshot()[0], {"step": step}))
        loop.advance(step, 1)
        assert address(loop) == first

    with contextlib.closing(source), jax.default_device(jax.devices("cpu")[0]):
        started, resumed = build(), build()
        started.start(None)
        assert_stays(started, 0)
        resumed.restore([load_checkpoint(folder).arrays], 0)
        assert_stays(resumed, 0)
    assert list(folder.checkpoints.glob("*/*.chunk"))
