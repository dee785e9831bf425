"""`reverie.Learner`, driven as a user's own loop would."""

import contextlib
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from run_folders import rows, summary

import reverie
from reverie import InputError, Learner, ReverieWarning, RunError
from reverie.cli.main import run as run_command
from reverie.storage.checkpoints import load_checkpoint
from reverie.storage.folder import RunFolder

SMALL = {"net.hidden": [16], "train.warmup": 100, "train.batch_size": 16, "replay.capacity": 2000, "log.every": 200}
LEARNS = SMALL | {"agent.gamma": 0.9, "agent.target_period": 100, "train.every": 1, "optimiser.learning_rate": 3e-3}
LINE = Box(-100, 100, (1,))


class Lock(gymnasium.Env):
    """The right action of each of three doors opens it, and the last pays 1. The third action is never allowed."""

    observation_space, action_space, key = Discrete(4), Discrete(3), (1, 0, 1)

    def reset(self, *, seed=None, options=None):
        self.door = 0
        return 0, {}

    def step(self, action):
        assert action != 2
        is_right = action == self.key[self.door]
        self.door += is_right
        return self.door, float(self.door == 3), not is_right or self.door == 3, False, {}

    def action_masks(self):
        return [True, True, False]


class Players:
    """Streams on `Lock`, in a random order. Each turn is half a step, so that actions wait for their results."""

    def __init__(self, streams):
        self.envs, self.random = [Lock() for _ in range(streams)], np.random.default_rng(0)
        self.seen, self.waiting = [env.reset()[0] for env in self.envs], {}

    def play(self, learner, steps):
        while learner.progress.step < steps:
            self.turn(learner, int(self.random.integers(len(self.envs))))

    def turn(self, learner, stream):
        env = self.envs[stream]
        if stream not in self.waiting:
            self.waiting[stream] = learner.act(self.seen[stream], env.action_masks(), stream)
            return
        self.seen[stream], reward, terminated, truncated, _ = env.step(self.waiting.pop(stream))
        learner.observe(self.seen[stream], reward, terminated, truncated, stream)
        if terminated:
            self.seen[stream], _ = env.reset()


def lock_learner(out, preset="dqn", streams=3, settings=LEARNS, steps=1500):
    spaces = Lock.observation_space, Lock.action_space
    return Learner(preset, *spaces, out=out, steps=steps, streams=streams, masks=True, overrides=settings)


def line_learner(out, **arguments):
    return Learner("dqn", LINE, Discrete(2), out=out, streams=2, overrides=SMALL, **arguments)


def opens_every_door(policy):
    policy.reset()
    return [policy(door, Lock().action_masks()) for door in range(3)] == list(Lock.key)


def arrays(folder):
    return {name: np.asarray(array) for name, array in load_checkpoint(RunFolder(folder)).arrays.items()}


def stored(folder):
    """(position, ending) of each step of stream 0 in the replay. 0 goes on, -1 terminates, and 1 truncates."""
    ring = {name.partition("replay/ring/")[2]: array for name, array in arrays(folder).items()}
    is_own = (ring["links/stream"] == 0)[: ring["written/rows"]]
    columns = (ring["frames/vector"][:, 0, 0], np.sign(ring["ending"][:, 0]))
    return list(zip(*(column[: len(is_own)][is_own].tolist() for column in columns), strict=True))


def fill(learner, **mask):
    """Pushes what is ready into the replay."""
    for _ in range(20):
        learner.act([0], stream=1, **mask)
        learner.observe([0], 0, True, stream=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with lock_learner(tmp_path_factory.mktemp("live") / "run", streams=200, steps=3000) as learner:
        Players(200).play(learner, 3003)
    return learner


def test_many_open_streams_learn_the_true_values(trained):
    policy = reverie.load(trained.folder)
    values = np.array([policy.values(door)[:2] for door in range(3)])
    np.testing.assert_allclose(values, [[0, 0.81], [0.9, 0], [0, 1]], atol=0.06)
    episodes = rows(trained.folder, "episodes.csv")
    assert {(row["return"], row["length"]) for row in episodes} == {
        *(("0.0", length) for length in "123"),
        ("1.0", "3"),
    }
    assert 3003 - 2 * 200 <= sum(int(row["length"]) for row in episodes) <= 3003
    assert (summary(trained.folder)["steps"], summary(trained.folder)["status"]) == (3003, "finished")
    assert trained.progress.metrics["return"] > 0.6 and trained.progress.metrics["loss"] < 0.01


def test_its_folder_serves_every_command(trained, tmp_path, capsys):
    folder, env = str(trained.folder), f"{__file__}:Lock"
    assert run_command(["eval", folder, "--env", env]) == 0
    assert "mean return 1 " in capsys.readouterr().out
    assert run_command(["report", folder, "--out", str(tmp_path / "report.html")]) == 0
    assert run_command(["export", folder, "--out", str(tmp_path / "policy.onnx")]) == 0
    for command in (["resume", folder], ["eval", folder]):
        assert run_command(command) == 2
        assert "Learner" in capsys.readouterr().err
    start = SMALL | {"train.init_from": folder}
    with lock_learner(tmp_path / "next", settings=start) as learner:
        assert opens_every_door(learner.policy())
    run = reverie.train("dqn", Lock, steps=120, out=tmp_path / "trained", overrides=start)
    assert run.eval_returns == {0: 1}
    with pytest.raises(InputError, match=r"reverie\.resume"):
        Learner.open(run)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("rainbow", LEARNS | {"agent.n_step": 3, "env.frame_stack": 2, "agent.atoms": 11}),
        ("bebu", LEARNS | {"ensemble.heads": 3, "ensemble.mask_probability": 0.8}),
        ("muesli", SMALL | {"muesli.roots": 2, "muesli.unroll": 2, "agent.atoms": 11, "train.every": 2}),
    ],
)
def test_each_kind_of_replay_learns_and_reopening_changes_no_bit(preset, settings, tmp_path):
    with lock_learner(tmp_path / "whole", preset, settings=settings) as whole:
        Players(3).play(whole, 1500)
    players = Players(3)
    with lock_learner(tmp_path / "parts", preset, settings=settings) as learner:
        players.play(learner, 707)
        while not players.waiting:
            players.play(learner, learner.progress.step + 1)
    with Learner.open(tmp_path / "parts") as learner:
        players.play(learner, 1500)
    assert opens_every_door(reverie.load(whole.folder))
    assert rows(whole.folder, "episodes.csv") == rows(learner.folder, "episodes.csv")
    np.testing.assert_equal(arrays(whole.folder), arrays(learner.folder))


def test_an_agent_of_your_own_learns_from_streams(tmp_path):
    agent = {"agent.kind": f"{Path(__file__).parents[2]}/examples/agent.py:Tabular", "agent.gamma": 0.9}
    with lock_learner(tmp_path, settings=SMALL | agent | {"agent.n_step": 2, "train.every": 1}) as learner:
        Players(3).play(learner, 1000)
        assert opens_every_door(learner.policy())


def test_threads_lose_no_step_while_checkpoints_are_written(tmp_path):
    players, barrier = Players(6), threading.Barrier(6)

    def drive(stream):
        barrier.wait()
        for _ in range(500):
            players.turn(learner, stream)

    learner = lock_learner(tmp_path, streams=6, settings=LEARNS | {"checkpoint.seconds": 0.2})
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(drive, range(6)))
        threads.submit(learner.close).result()
    open_steps = sum(env.door for env in players.envs)
    assert sum(int(row["length"]) for row in rows(tmp_path, "episodes.csv")) + open_steps == 1500
    assert opens_every_door(reverie.load(tmp_path))
    with Learner.open(tmp_path) as learner:
        assert learner.progress.step == 1500


def test_a_bad_call_names_its_stream_and_changes_nothing(tmp_path):
    def drive(out, is_clumsy):
        def refused(pattern, call, *arguments, **keywords):
            if is_clumsy:
                with pytest.raises(InputError, match=pattern):
                    call(*arguments, **keywords)

        with line_learner(out) as learner:
            refused(r"stream 1, observe.* Call act", learner.observe, [0], 0, False, stream=1)
            for bad in ([0, 1], [np.nan], "left", None, ([0], {})):
                refused(r"stream 1, act\(\) was given", learner.act, bad, stream=1)
            refused("masks=True", learner.act, [0], [1, 0])
            for bad in (2, -1, "anna", True, 0.0):
                refused(f"no stream {bad!r}.* 0 to 1", learner.act, [0], stream=bad)
            learner.act([0], stream=np.int64(1))
            refused(r"stream 1, act.* Call observe", learner.act, [0], stream=1)
            for bad in (([1, 2], 0, False), ([1], np.inf, False), ([1], None, False), ([1], 0, {}), (None, 0, 0, 1)):
                refused(r"stream 1, observe\(\) was given", learner.observe, *bad, stream=1)
            learner.observe([1], np.float32(2), np.True_, stream=1)
            fill(learner)
            refused("Another process", Learner.open, out)
        refused("is closed", learner.act, [0])
        refused("is closed", learner.save)
        refused(r"Learner\.open", line_learner, out)
        return arrays(out)

    np.testing.assert_equal(drive(tmp_path / "clumsy", True), drive(tmp_path / "clean", False))


def test_an_episode_goes_on_only_from_the_observation_at_which_it_stopped(tmp_path):
    def step(position):
        learner.act([position])
        learner.observe([position + 1], 1, False)

    with warnings.catch_warnings(action="error", category=ReverieWarning):
        with line_learner(tmp_path) as learner:
            step(1)
            learner.act([2])  # its result never comes
        with Learner.open(tmp_path) as learner:
            step(2)
        learner = Learner.open(tmp_path)
        step(10)
        learner.reset()
        step(11)
    with learner:
        with pytest.warns(ReverieWarning, match="stream 0, act.. got another observation"):
            step(20)
        learner.act([21])
        learner.observe(None, 1, True)
        fill(learner)
    assert stored(tmp_path) == [(1, 0), (2, 1), (10, 1), (11, 1), (20, 0), (21, -1)]
    assert arrays(tmp_path)["seed-0/learner/replay/ring/finals/vector"][:3].ravel().tolist() == [3, 11, 12]
    assert rows(tmp_path, "episodes.csv")[0] == {"seed": "0", "step": "6", "return": "2.0", "length": "2"}


def test_after_a_crash_it_opens_at_its_checkpoint_and_takes_no_result_for_an_old_action(tmp_path):
    with line_learner(tmp_path / "run") as learner:
        fill(learner)
        learner.act([1])
        learner.save()
        learner.observe([2], 0, False)
        for _ in range(10):
            fill(learner)
        shutil.copytree(tmp_path / "run", tmp_path / "crashed")
    assert len(rows(tmp_path / "crashed", "episodes.csv")) > 20
    with Learner.open(tmp_path / "crashed") as learner:
        assert learner.progress.step == len(rows(learner.folder, "episodes.csv")) == 20
        with pytest.raises(InputError, match="no action waiting"):
            learner.observe([7], 0, False)
        assert learner.act([7]) in (0, 1)


def test_each_step_is_stored_with_the_mask_of_its_next_state_or_not_at_all(tmp_path):
    left, right = [1, 0], [0, 1]
    with line_learner(tmp_path, masks=True) as learner:
        for bad, pattern in ((None, "no action_mask"), ([0, 0], "allows nothing"), ([1, 1, 1], "3 flags")):
            with pytest.raises(InputError, match=pattern):
                learner.act([1], bad)
        assert learner.act([1], left) == 0
        learner.observe([2], 0, False)
        assert learner.act([2], right) == 1
        with pytest.warns(ReverieWarning, match="Stream 0 was truncated with no action_mask"):
            learner.observe([3], 0, False, True)
        learner.act([10], "all")
        learner.observe([11], 0, False, action_mask=right)
        assert learner.act([11]) == 1
        learner.observe([12], 0, False, True, action_mask=left)
        fill(learner, action_mask="all")
    assert stored(tmp_path) == [(1, 1), (10, 0), (11, 1)]
    assert arrays(tmp_path)["seed-0/learner/replay/ring/finals/mask"][:2, 0].tolist() == [right, left]


def test_a_mask_in_the_observation_is_obeyed_and_actions_have_their_own_form(tmp_path):
    observations = Dict(level=LINE, action_mask=MultiBinary(5))
    with Learner("dqn", observations, MultiDiscrete([2, 3], start=[0, 4]), out=tmp_path, overrides=SMALL) as learner:
        actions = set()
        for _ in range(30):
            actions.add(tuple(learner.act({"level": [0], "action_mask": [0, 1, 1, 0, 1]}).tolist()))
            learner.observe(None, 0, True)
    assert actions == {(1, 4), (1, 6)}


def test_after_a_loss_that_is_not_finite_it_still_acts_and_keeps_its_checkpoint(tmp_path):
    settings = SMALL | {"optimiser.learning_rate": 1e30, "net.layer_norm": False}
    with Learner("dqn", LINE, Discrete(2), out=tmp_path, streams=2, overrides=settings) as learner:
        for _ in range(2):
            with pytest.raises(RunError, match="not finite"):
                for position in range(200):
                    learner.act([position])
                    learner.observe([0], 1, True)
    assert (summary(tmp_path)["status"], summary(tmp_path)["steps"]) == ("failed", 0)
    assert np.isfinite(reverie.load(tmp_path).values([1])).all()
    with Learner.open(tmp_path) as learner:
        fill(learner)


@pytest.mark.parametrize(
    ("preset", "spaces", "arguments", "pattern"),
    [
        ("dyna", (LINE, Discrete(2)), {}, "environments of its own"),
        ("dqn", (LINE, LINE), {}, "continuous"),
        ("dqn", (4, 2), {}, "observation_space = 4"),
        ("dqn", (LINE, Discrete(2)), {"streams": 0}, "streams"),
        ("dqn", (LINE, Discrete(2)), {"masks": [1, 0]}, "True or False"),
        ("dqn", (LINE, Discrete(2)), {"overrides": {"env.num_envs": 4}}, "as streams"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(preset, spaces, arguments, pattern, tmp_path):
    with pytest.raises(InputError, match=pattern):
        Learner(preset, *spaces, out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_an_error_in_the_users_loop_still_saves(tmp_path):
    with contextlib.suppress(ZeroDivisionError), line_learner(tmp_path) as learner:
        fill(learner)
        raise ZeroDivisionError
    assert (summary(tmp_path)["status"], summary(tmp_path)["steps"]) == ("interrupted", 20)


def test_an_interruption_anywhere_in_a_call_leaves_every_step_whole(tmp_path):
    """A counter, so each stored step must lead to the next number."""
    previous, position = signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    try:
        with line_learner(tmp_path) as learner:
            for pause in np.random.default_rng(0).uniform(1e-4, 2e-3, 300):
                with contextlib.suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, pause)
                    learner.reset()
                    for _ in range(1000):  # far longer than the pause
                        learner.act([position])
                        position += 1
                        learner.observe([position], 0, False)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    ring = {name.partition("replay/ring/")[2]: array for name, array in arrays(tmp_path).items()}
    steps, written = summary(tmp_path)["steps"], int(ring["written/rows"])
    assert steps == learner.progress.step > 100 and abs(written - steps) < 60
    numbers = ring["frames/vector"].ravel()
    kept = np.arange(max(written - len(numbers), 0), written) % len(numbers)
    goes_on = ring["ending"][kept[:-1], 0] == 0
    assert (np.diff(numbers[kept])[goes_on] == 1).all() and (np.diff(numbers[kept]) > 0).all()


def test_actions_that_get_no_result_use_up_no_exploration(tmp_path):
    with line_learner(tmp_path, steps=200) as learner:
        actions = []
        for _ in range(600):
            actions.append(learner.act([0]))
            learner.reset()
    assert np.mean(actions[-300:]) == pytest.approx(0.5, abs=0.1)


def test_a_reset_that_loses_a_step_for_want_of_its_mask_says_so(tmp_path):
    with line_learner(tmp_path, masks=True) as learner:
        learner.act([0], "all")
        learner.observe([1], 1, False)
        with pytest.warns(ReverieWarning, match="Stream 0 was truncated with no action_mask"):
            learner.reset()


SERVICE = """
import os, sys, threading, gymnasium, reverie

learner = reverie.Learner("dqn", gymnasium.spaces.Box(0, 1, (20,)), gymnasium.spaces.Discrete(2), out=sys.argv[1])
if os.fork() == 0:
    try:
        learner.act([0.5] * 20)
    except reverie.InputError as error:
        learner.close()
        os.write(1, str(error).encode())
    os._exit(0)
os.wait()

def serve():
    threading.main_thread().join()
    for _ in range(30):
        learner.act([0.5] * 20)
        learner.observe([0.5] * 20, 1.0, False)

threading.Thread(target=serve).start()
"""


def test_a_forked_copy_is_refused_and_a_large_replay_is_saved_as_python_ends(tmp_path):
    ended = subprocess.run([sys.executable, "-c", SERVICE, tmp_path], capture_output=True, text=True, timeout=120)
    assert "made before the process forked" in ended.stdout
    assert summary(tmp_path)["steps"] == 30
