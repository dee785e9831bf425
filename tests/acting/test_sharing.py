"""One policy in several threads, copies and processes."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from run_folders import TINY
from untrained import untrained

import reverie

EXAMPLES = Path(__file__).parents[2] / "examples"
REMEMBERS = {"env.frame_stack": 2, "net.elapsed_steps": True, "net.memory": 8, "replay.capacity": 2000}
EPISODES = np.random.default_rng(0).normal(size=(4, 12, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return reverie.load(untrained(tmp_path_factory.mktemp("run"), "r2d2", "CartPole-v1", REMEMBERS))


@pytest.fixture
def policy(loaded):
    loaded.reset()
    return loaded


def played(policy, observations, between=lambda: None):
    steps = []
    for observation in observations:
        steps.append((policy.values(observation).tolist(), np.asarray(policy(observation)).tolist()))
        between()
    return steps


def test_threads_get_what_they_would_get_alone(policy):
    alone, barrier = [played(policy.stream(), own) for own in EPISODES], threading.Barrier(len(EPISODES), timeout=60)

    def twice(episode):
        first = played(policy, episode, barrier.wait)
        policy.reset()
        return first, played(policy, episode, barrier.wait)

    begun = played(policy, EPISODES[0, :5])
    with ThreadPoolExecutor(len(EPISODES)) as threads:
        assert list(threads.map(twice, EPISODES)) == [(own, own) for own in alone]
    assert begun + played(policy, EPISODES[0, 5:]) == alone[0]


def test_a_stream_is_one_new_episode_whichever_thread_calls_it(policy):
    expected, steps = played(policy, EPISODES[0]), []
    stream, forgetful = policy.stream(), []
    for observation in EPISODES[0]:
        with ThreadPoolExecutor(1) as thread:
            steps += thread.submit(played, stream, [observation]).result()
            forgetful += thread.submit(played, policy, [observation]).result()
    assert steps == expected != forgetful


def test_a_stream_loses_no_step_to_calls_at_the_same_time(policy):
    stream, observation = policy.stream(), EPISODES[0, 0]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(stream, [observation] * 200))
    played(policy, [observation] * 200)
    assert stream.values(observation).tolist() == policy.values(observation).tolist()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_copy_goes_on_from_the_open_episodes_by_itself(policy, duplicate, is_stream):
    policy, batches = policy.stream() if is_stream else policy, EPISODES.swapaxes(0, 1)
    played(policy, batches[:5])
    other = duplicate(policy)
    expected = played(policy, batches[5:])
    policy.reset()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(played, other, batches[5:8]).result() == expected[:3]
    assert played(other, batches[8:] if is_stream else batches[5:]) == (expected[3:] if is_stream else expected)
    assert played(policy, batches[5:]) != expected


def test_a_process_pool_takes_the_open_episode_and_a_torso_from_a_file(policy, tmp_path):
    own = reverie.load(untrained(tmp_path, "dqn", "CartPole-v1", {"net.torso": f"{EXAMPLES}/torso.py:Residual"}))
    played(policy, EPISODES[0, :5])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for sent in (policy, own):
            np.testing.assert_allclose(pool.submit(sent.values, EPISODES[0, 5]).result(), sent.values(EPISODES[0, 5]))


@pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")
def test_a_learners_policy_is_pickled_without_the_code_that_only_trains(tmp_path):
    lock = threading.Lock()  # which cannot be pickled

    def term(_, batch):
        return batch.target * lock.locked()

    settings = TINY | {"agent.loss_term": term}
    del settings["env.num_envs"]
    with reverie.Learner("dqn", Box(-1, 1, (4,)), Discrete(3), out=tmp_path, overrides=settings) as learner:
        policy = learner.policy()
    assert played(pickle.loads(pickle.dumps(policy)), EPISODES[0]) == played(policy, EPISODES[0])


SENDS = """
import functools, pickle, sys, typing
import equinox as eqx, jax, jax.numpy as jnp, reverie
from run_folders import TINY
from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.settings.objects import with_references
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import SavedPolicy
from reverie.storage.arrays import named

class Base(eqx.Module):
    layer: eqx.nn.Linear
    gain: float = eqx.field(static=True)

    def __init__(self, spaces, depth, key, gain):
        self.layer, self.gain = eqx.nn.Linear(depth * spaces.vector_size, 8, key=key), gain

class Torso(Base):
    def __call__(self, observation):
        return self.gain * jnp.tanh(self.layer(observation.vector.ravel()))

class Total(typing.NamedTuple):
    seen: jax.Array

class Summing(reverie.Agent):
    blueprint: reverie.Blueprint = eqx.field(static=True)
    gain: float = 2.0
    init_replay = observe = learn = lambda *_: None

    def init(self, key):
        return jax.random.normal(key, (4, 2))

    def init_carry(self, batch):
        return Total(jnp.zeros((batch, 4)))

    def values(self, actor, carry, observation):
        return self.gain * (carry.seen + observation.vector[:, -1]) @ actor

    def act(self, actor, carry, observation, key, step, mode):
        action = self.values(actor, carry, observation).argmax(axis=1)
        return reverie.Decision(action, Total(carry.seen + observation.vector[:, -1]))

policies = []
for code in ({"net.torso": functools.partial(Torso, gain=3.0), "env.frame_stack": 2}, {"agent.kind": Summing}):
    plan = make_plan("dqn", "CartPole-v1", with_references([Layer("test", TINY | code)]))
    agent = build_player(plan.config, plan.source.spaces).agent
    arrays = named(agent.actor(agent.init(jax.random.key(0))))
    policies.append(reverie.Policy(SavedPolicy(plan.config, plan.source.spaces, arrays, 0)))
    policies[-1]([1, 2, 3, 4])
with open(sys.argv[1], "wb") as file:
    pickle.dump([(policy, policy.values([4, 3, 2, 1])) for policy in policies], file)
"""


def test_a_torso_and_an_agent_that_a_script_defines_travel_with_the_policy(tmp_path):
    command = [sys.executable, "-c", SENDS, tmp_path / "sent"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for policy, expected in pickle.loads((tmp_path / "sent").read_bytes()):
        assert policy.values([4, 3, 2, 1]) == pytest.approx(expected, rel=1e-5)
        policy.reset()
        assert policy.values([4, 3, 2, 1]) != pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")
def test_a_torso_that_cannot_be_pickled_is_named(tmp_path):
    lock, residual = threading.Lock(), reverie.plugins.load(f"{EXAMPLES}/torso.py:Residual")

    def torso(spaces, depth, key):
        with lock:
            return residual(spaces, depth, key)

    settings = {"net.torso": torso, "replay.capacity": 2000}
    with reverie.Learner("dqn", Box(-1, 1, (4,)), Discrete(3), out=tmp_path, overrides=settings) as learner:
        policy = learner.policy()
    with pytest.raises(reverie.InputError, match=r"net\.torso.*lock.*file\.py:name"):
        pickle.dumps(policy)
    assert copy.deepcopy(policy)(EPISODES[0, 0]) == policy(EPISODES[0, 0])
