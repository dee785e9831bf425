"""Steps that are taken from within the compiled loop are the same as those taken between calls."""

import contextlib
import contextvars
import dataclasses
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import traceback
import warnings
from typing import NamedTuple

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import reverie
from reverie.acting.player import build_player
from reverie.compiler import host_calls, runtime
from reverie.config.layers import Layer
from reverie.envs.config import AtariConfig
from reverie.envs.hosted.checked import CheckedEnv
from reverie.loops.hosted import HostedLoop
from reverie.loops.hosted_learner import HostedLearner
from reverie.settings.plan import make_plan

ROWS, ENVS = 6, 2
SETTINGS = {"env.num_envs": ENVS, "train.every": ROWS * ENVS, "train.burst": 1, "train.warmup": 0, "env.native": False}
SETTINGS |= {"replay.capacity": 200, "train.device": "cpu"}
RECORDER = {"agent.kind": f"{__file__}:Recorder"}

pytestmark = pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")


class Board(gymnasium.Env):
    """Has every kind of observation and a mask, and calls `hook` in each step."""

    observation_space = Dict(place=Box(-9, 9, (2,)), kind=Discrete(5), image=Box(0, 255, (8, 8, 3), np.uint8))
    action_space = Discrete(3)
    hook = staticmethod(lambda: None)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._shown()

    def step(self, action):
        assert action != self.forbidden
        self.hook()
        self.age += 1
        observation, info = self._shown()
        return observation, action + self.np_random.random(), self.np_random.random() < 0.1, self.age == 8, info

    def _shown(self):
        draw = self.np_random
        self.forbidden, image = draw.integers(3), draw.integers(256, size=(8, 8, 3), dtype=np.uint8)
        observation = {"place": draw.random(2, np.float32), "kind": draw.integers(5), "image": image}
        return observation, {"action_mask": np.arange(3) != self.forbidden}


def places():
    return gymnasium.wrappers.TransformObservation(Board(), lambda own: own["place"], Board.observation_space["place"])


class Kept(NamedTuple):
    updates: jax.Array
    block: reverie.Transition


class Recorder(reverie.Agent):
    """Keeps the latest block. Its extras and its actions depend on all that `act` is given."""

    blueprint: reverie.Blueprint = eqx.field(static=True)
    collectors = 2

    def init(self, key):
        shape = (self.blueprint.block_rows, self.blueprint.envs * self.collectors)
        frames, flags, numbers = self.blueprint.spaces.blank(shape), np.zeros(shape, bool), np.zeros(shape, np.int32)
        extras = {"count": numbers, "step": numbers, "odd": flags, "pixels": np.zeros(shape, np.uint8)}
        block = reverie.Transition(frames, numbers, np.zeros(shape, np.float32), flags, flags, frames, extras)
        return Kept(jnp.int32(0), jax.tree.map(jnp.asarray, block))

    def init_replay(self):
        return self.blueprint.sampler().empty(self.blueprint.spaces.blank())

    def init_carry(self, batch):
        return jnp.zeros(batch, jnp.int32)

    def actor(self, state):
        return state.updates

    def act(self, actor, carry, observation, key, step, mode):
        scores = jax.random.uniform(key, observation.mask.shape) + observation.vector.sum((1, 2))[:, None] * actor
        action = jnp.argmax(jnp.where(observation.mask, scores % 1, -1), axis=1)
        odd, pixels = observation.codes[:, -1, 0] % 2 == 1, observation.images[0][:, -1, 0, 0, 0]
        extras = {"count": carry, "step": jnp.full_like(carry, step), "odd": odd, "pixels": pixels}
        return reverie.Decision(action, carry + 1, extras)

    def values(self, actor, carry, observation):
        return jnp.zeros(observation.mask.shape)

    def observe(self, state, replay, block, key):
        return state._replace(block=block), replay

    def learn(self, state, replay, key, step):
        return state._replace(updates=state.updates + 1), replay, {}


@contextlib.contextmanager
def started(env=places, settings=None, asks=True, **replaced):
    runtime.configure()
    plan = make_plan("dqn", env, [Layer("test", SETTINGS | (settings or {}))])
    config = dataclasses.replace(plan.config, **replaced)
    with contextlib.closing(plan.source), pytest.MonkeyPatch.context() as patch:
        patch.setattr(host_calls, "MAX_FLOPS", host_calls.MAX_FLOPS if asks else 0)
        with jax.default_device(jax.devices("cpu")[0]):
            loop = HostedLoop(config, build_player(config, plan.source.spaces), plan.source)
            loop.start(None)
        assert loop._programs.asks_host == asks
        yield loop


@pytest.fixture(scope="module")
def loop():
    with started() as own:
        yield own


def bits(loop, calls):
    step = 0
    for cycles in calls:
        loop.advance(step, cycles)
        step += cycles * ROWS * ENVS
    return {name: np.asarray(array).tobytes() for name, array in loop.snapshot()[0].items()}


def is_inside():
    return any(frame.f_code.co_name == "_serve" for frame, _ in traceback.walk_stack(None))


def hooked(monkeypatch, loop, hook, steps=None):
    """Runs cycles until `hook` has been called in a step within the compiled loop, which XLA may leave at any time."""
    steps = [] if steps is None else steps

    def step():
        steps.append(is_inside())
        if steps[-1]:
            hook()

    monkeypatch.setattr(Board, "hook", staticmethod(step))
    while not any(steps):
        assert len(steps) < 1000
        loop.advance(len(steps), 1)


@pytest.mark.parametrize(("env", "settings"), [(places, {"env.frame_stack": 2}), (Board, RECORDER)], ids=["dqn", "own"])
def test_the_run_is_the_same_however_often_the_program_returns(monkeypatch, env, settings):
    with started(env, settings, asks=False) as plain:
        expected = bits(plain, [4])
    with started(env, settings) as asking:
        assert bits(asking, [1, 3]) == expected
    inside = []

    def move():
        """After this, XLA's calls fare as they would on another thread."""
        inside.append(is_inside())
        if inside[-1] and len(inside) % 7 == 0:
            host_calls._handler.handle = {}.get

    with started(env, settings) as moved:
        monkeypatch.setattr(Board, "hook", staticmethod(move))
        assert bits(moved, [4]) == expected
    assert set(inside) == {True, False}


def test_a_block_holds_what_the_agent_saw_and_a_lost_life_restarts_its_carry(monkeypatch):
    receive = CheckedEnv.receive

    def losing(self):
        outcome = receive(self)
        return outcome._replace(life_lost=outcome.frame.age == 2 and not outcome.terminated)

    monkeypatch.setattr(CheckedEnv, "receive", losing)
    with started(Board, RECORDER, atari=AtariConfig(life_loss=True)) as own:
        [rollout] = own.advance(0, 1)
        saved = {
            name.removeprefix("learner/agent/block/"): np.asarray(array) for name, array in own.snapshot()[0].items()
        }
    assert saved["extras/step"].tolist() == [[ENVS * row] * 2 * ENVS for row in range(ROWS)]
    assert np.array_equal(saved["extras/odd"], saved["observation/codes"][..., 0] % 2)
    assert np.array_equal(saved["extras/pixels"], saved["observation/images/0"][..., 0, 0, 0])
    assert np.array_equal(saved["action"], saved["reward"].astype(int))
    assert np.array_equal(saved["action"][:, :ENVS], rollout.actions[..., 0])
    counts, lost = saved["extras/count"], saved["observation/age"][1:] == 2
    assert lost.any() and saved["terminated"][:-1][lost].all()
    assert np.array_equal(counts[1:], np.where(lost, 0, counts[:-1] + 1))


def test_an_environment_has_its_own_thread_with_all_that_belongs_to_it(monkeypatch, loop):
    database, local, variable = sqlite3.connect(":memory:"), threading.local(), contextvars.ContextVar("name")
    local.name, seen, denormal = "mine", [], 5e-324
    variable.set(0)

    def hook():
        signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))  # only the main thread may
        variable.set(variable.get() + 1)
        seen.append((threading.get_ident(), database.execute("select 1").fetchone(), local.name, denormal * 2 > 0))

    with contextlib.closing(database):
        hooked(monkeypatch, loop, hook)
    assert set(seen) == {(threading.get_ident(), (1,), "mine", True)}
    assert variable.get() == len(seen)


@pytest.mark.parametrize(("error", "words"), [(OSError("gone"), "raised OSError: gone"), (SystemExit(3), "called sys")])
def test_an_error_keeps_its_step_its_cause_and_its_traceback(monkeypatch, loop, error, words):
    def fail():
        raise error

    steps = []
    with pytest.raises(reverie.RunError, match=words) as caught:
        hooked(monkeypatch, loop, fail, steps)
    assert f"step(), at step {len(steps)} of the run" in str(caught.value)
    assert caught.value.__cause__ is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"


def test_a_warning_is_shown_or_raised_as_the_filters_say(monkeypatch, loop):
    def slip():
        warnings.warn("slippery", stacklevel=1)

    with pytest.warns(UserWarning, match="slippery"):
        hooked(monkeypatch, loop, slip)
    with warnings.catch_warnings(action="error"), pytest.raises(reverie.RunError, match="UserWarning: slippery"):
        hooked(monkeypatch, loop, slip)


def test_ctrl_c_ends_a_step_that_hangs(monkeypatch, loop):
    def hang():
        threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        threading.Event().wait(300)

    with contextlib.ExitStack() as stack, pytest.raises(KeyboardInterrupt):
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        hooked(monkeypatch, loop, hang)


def simulate(loop):
    """Each step compiles or runs a program that is large enough for several threads. Returns the steps' results."""
    square, results = jax.jit(lambda matrix: (matrix @ matrix).mean()), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Board, "hook", staticmethod(lambda: results.append(float(square(jnp.ones((256, 256)))))))
        loop.advance(0, 2)
    return results


def test_an_environment_may_call_jax(loop):
    assert simulate(loop) == [256] * (2 * ROWS * ENVS)


@pytest.mark.parametrize("is_asynchronous", ["0", "1"])
def test_an_environment_may_call_jax_on_the_loops_own_client_of_one_thread(is_asynchronous):
    script = f"""
from loops.test_hosted_collector import simulate, started
with started() as loop:
    assert simulate(loop) == [256] * {2 * ROWS * ENVS}
"""
    settings = {"PJRT_NPROC": "1", "JAX_CPU_ENABLE_ASYNC_DISPATCH": is_asynchronous}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True, timeout=120)


def test_no_block_is_written_where_an_update_may_still_read(loop, monkeypatch):
    learner, end_cycle, read = HostedLearner.start(loop._programs, 0, None)[0], loop._programs.end_cycle, []
    monkeypatch.setattr(loop._programs, "end_cycle", lambda state, own: read.append(own[0]) or end_cycle(state, own))
    for cycle in range(3):
        learner.learn_block(cycle * ROWS * ENVS)
        before = np.array(read[-1])
        learner.block.reward[:] = 7 + cycle
        assert len(learner._pending) == 1 and np.array_equal(np.array(read[-1]), before)
