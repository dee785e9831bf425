"""Runs whose environments step apart, in subprocesses and on Ray."""

import os
import shutil
import subprocess
import sys
import warnings

import flaky_env
import gymnasium
import psutil
import pytest
from flaky_env import LENGTH
from ray_nodes import two_nodes
from run_folders import TINY, as_flags, checkpoints, interrupt, rows, saved_step, summary, train_tiny
from sweeps import wait_for

import reverie
from reverie import InputError, ReverieWarning, RunError
from reverie.cli.main import run as run_command
from reverie.replay.ring import CONTINUES, TERMINATED
from reverie.storage.arrays import loaded, within
from reverie.storage.checkpoints import load_checkpoint
from reverie.storage.folder import RunFolder

FLAKY, STREAMS = "flaky_env:Flaky", 3
APART = {"env.asynchronous": True, "env.num_envs": STREAMS, "replay.capacity": 20_000, "log.info_keys": ["name"]}


def failing(fault, trigger=""):
    return APART | {"env.kwargs": {"fault": fault, "trigger": str(trigger), "driver": os.getpid()}}


def audit(folder, seed=0):
    """Holds the replay against the episodes that the simulator plays. Returns how many of them were truncated."""
    checkpoint = load_checkpoint(RunFolder(folder))
    own = loaded(within(f"seed-{seed}", checkpoint.arrays))
    ring, stored = within("learner/replay/ring", own), int(own["stored"])
    (names, ages), ending = ring["frames/vector"][:stored, 0].T, ring["ending"][:stored, 0]
    following = ring["links/following"][:stored]
    assert len(set(zip(names, ages, strict=True))) == stored
    assert ((ending == TERMINATED) == (ages == LENGTH - 1)).all()
    goes_on = following >= 0
    assert (ending[goes_on] == CONTINUES).all()
    assert (names[following[goes_on]] == names[goes_on]).all()
    assert (ages[following[goes_on]] == ages[goes_on] + 1).all()
    assert ((ending == CONTINUES) & ~goes_on).sum() <= len(own["resets"])  # only a stream's newest step is loose
    held = int(own["streams/ready/count"]) + int(own["streams/newest/count"])
    assert stored + held == checkpoint.header["step"]

    episodes = [row for row in rows(folder, "episodes.csv") if row["seed"] == str(seed)]
    counted = [float(row["name"]) for row in episodes]
    assert len(set(counted)) == len(counted) and {row["length"] for row in episodes} == {str(LENGTH)}
    assert set(names[ending == TERMINATED]) <= set(counted) and not set(names[ending > CONTINUES]) & set(counted)
    for row in episodes:
        is_own = names == float(row["name"])
        assert is_own.sum() < LENGTH or ring["reward"][:stored, 0][is_own].sum() == float(row["return"])
    return int((ending > CONTINUES).sum())


def test_each_seed_stores_every_step_once_and_updates_at_the_set_ratio(tmp_path):
    seen = []
    train_tiny(tmp_path, APART, env=FLAKY, steps=800, seeds=2, callbacks=[seen.append])
    arrays = load_checkpoint(RunFolder(tmp_path)).arrays
    for seed in (0, 1):
        assert audit(tmp_path, seed) == 0
        # One update for each four steps that are stored, from the block that ends the warm-up of 40.
        assert arrays[f"seed-{seed}/learner/agent/updates"] == (arrays[f"seed-{seed}/stored"] - 36) // 4 >= 190
        assert all(now.seeds[seed]["policy_lag"] >= 1 for now in seen[1:])
    assert len({row["name"] for row in rows(tmp_path, "episodes.csv")}) == len(rows(tmp_path, "episodes.csv"))


def test_the_others_go_on_while_one_simulator_gives_no_answer(tmp_path):
    (trigger := tmp_path / "trigger").touch()
    seen, before = [], set(psutil.Process().children(recursive=True))
    stop_later = [seen.append, lambda now: not trigger.exists() and now.step >= 600]
    train_tiny(tmp_path / "run", failing("hangs", trigger), env=FLAKY, steps=19_000, callbacks=stop_later)
    assert not trigger.exists() and seen[-1].metrics["collector_failures"] == 0
    assert not {own for own in psutil.Process().children(recursive=True) if own.status() != "zombie"} - before


@pytest.mark.parametrize(
    ("fault", "cause"), [("raises", "licence server"), ("dies", "status 9"), ("hangs", "no answer in 8 s")]
)
def test_a_collector_that_fails_is_replaced_and_its_episode_truncated(tmp_path, fault, cause):
    (trigger := tmp_path / "trigger").touch()
    settings, seen = failing(fault, trigger) | {"env.num_envs": 1, "env.timeout": 8}, []
    with pytest.warns(ReverieWarning, match=f"collector was replaced.*{cause}"):
        train_tiny(tmp_path / "run", settings, env=FLAKY, callbacks=[seen.append])
    assert audit(tmp_path / "run") == 1 and seen[-1].metrics["collector_failures"] >= 1


def test_a_collector_that_always_fails_ends_the_run_with_its_error(tmp_path):
    with pytest.warns(ReverieWarning), pytest.raises(RunError, match=r"5 times in a row.*licence server is gone"):
        train_tiny(tmp_path, failing("raises") | {"env.num_envs": 1}, env=FLAKY)
    assert summary(tmp_path)["status"] == "failed"


def test_a_resume_keeps_every_step_and_truncates_the_open_episodes(tmp_path):
    interrupt(lambda callbacks: train_tiny(tmp_path, APART, env=FLAKY, steps=800, callbacks=callbacks), 300)
    before = rows(tmp_path, "episodes.csv")
    left_open = int(load_checkpoint(RunFolder(tmp_path)).arrays["seed-0/streams/newest/count"])
    with warnings.catch_warnings(action="error", category=ReverieWarning):
        assert reverie.resume(tmp_path).steps == 800
    assert audit(tmp_path) == left_open > 0 and rows(tmp_path, "episodes.csv")[: len(before)] == before


@pytest.mark.parametrize("preset", ["auto", "pqn", "r2d2", "muesli", "ebu"])
def test_it_learns(tmp_path, preset):
    settings = {"env.asynchronous": True, "env.num_envs": 2, "net.hidden": [16], "eval.episodes": 3}
    run = reverie.train(preset, FLAKY, steps=6000, out=tmp_path, overrides=settings | {"agent.gamma": 0.5})
    assert run.eval_returns[0] == LENGTH


def test_evaluating_apart_gives_the_returns_of_evaluating_together(tmp_path):
    settings = {"env.asynchronous": True, "env.num_envs": 2, "env.frame_stack": 2, "agent.eval_epsilon": 0.3}
    run = train_tiny(tmp_path, settings | {"eval.episodes": 5})
    apart = reverie.evaluate(tmp_path, against=["random"])
    config = tmp_path / "config.toml"
    config.write_text(config.read_text().replace("asynchronous = true", "asynchronous = false"))
    together = reverie.evaluate(tmp_path, against=["random"])
    assert apart.returns[0].tolist() == together.returns[0].tolist() and len(set(apart.returns[0])) == 5
    assert apart.baselines["random"][0].tolist() == together.baselines["random"][0].tolist()
    assert run.eval_returns[0] == apart.returns[0].mean()


def test_an_evaluation_counts_no_part_of_an_episode_whose_collector_failed(tmp_path):
    trigger = tmp_path / "trigger"
    settings = failing("dies", trigger) | {"env.num_envs": 1, "eval.episodes": 2, "agent.gamma": 0.5}
    arm = [lambda now: trigger.touch() if now.step == now.total_steps else None]
    with pytest.warns(ReverieWarning, match="collector was replaced"):
        run = train_tiny(tmp_path / "run", settings, env=FLAKY, steps=3000, callbacks=arm)
    assert run.eval_returns[0] == LENGTH


def test_a_rule_reads_its_observations_from_collectors_and_outlives_one(tmp_path):
    trigger = tmp_path / "trigger"
    train_tiny(tmp_path / "run", failing("dies", trigger) | {"env.num_envs": 1}, env=FLAKY)
    trigger.touch()
    with pytest.warns(ReverieWarning, match="collector was replaced"):
        scores = reverie.evaluate(tmp_path / "run", episodes=2, against=lambda seen: int(seen[1] < 2))
    assert scores.baselines["rule"][0].tolist() == [2, 2]


def test_a_simulators_child_cannot_read_the_collectors_requests(tmp_path):
    def make():
        subprocess.run(["cat"], stdin=subprocess.DEVNULL if os.getpid() == driver else None, check=True)
        return gymnasium.make("CartPole-v1")

    driver = os.getpid()
    with pytest.warns(ReverieWarning, match="cannot be imported"):
        assert train_tiny(tmp_path, {"env.asynchronous": True, "env.timeout": 20}, env=make).steps == 400


def vector_env():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync")


@pytest.mark.parametrize(
    ("preset", "env", "arguments", "message"),
    [
        ("dyna", FLAKY, {}, "dyna agent.*cannot collect asynchronously"),
        ("dqn", vector_env, {}, "members step together"),
        ("dqn", FLAKY, {"seeds": 100}, "300 collectors.*ray="),
        ("dqn", FLAKY, {"ray": "nowhere"}, "is no address"),
    ],
)
def test_what_cannot_step_apart_is_refused_before_the_folder_is_made(tmp_path, preset, env, arguments, message):
    with pytest.raises(InputError, match=message):
        train_tiny(tmp_path / "run", APART, preset, env, **arguments)
    assert not (tmp_path / "run").exists()


def test_a_run_that_steps_together_cannot_be_resumed_on_ray(tmp_path, capsys):
    train_tiny(tmp_path)
    assert run_command(["resume", str(tmp_path), "--ray", "auto"]) == 2
    assert "--ray is for a run with env.asynchronous" in capsys.readouterr().err


def test_on_ray_a_run_outlives_a_hang_a_node_and_its_driver(tmp_path):
    code, out, trigger, kept = tmp_path / "code", tmp_path / "run", tmp_path / "trigger", tmp_path / "kept"
    kept.mkdir()
    shutil.copy(flaky_env.__file__, kept / "simulator.py")
    (kept / "task.py").write_text("from simulator import Flaky\n")
    shutil.copytree(kept, code)
    settings = TINY | {"env.num_envs": 2, "env.timeout": 15, "replay.capacity": 20_000, "checkpoint.seconds": 0.5}
    settings |= {"log.info_keys": ["name", "process", "parent"], "eval.episodes": 1}
    settings |= {"env.kwargs": ["fault=hangs", f"trigger={trigger}", "seconds=0.01"]}

    def processes(of=lambda row: True):
        episodes = rows(out, "episodes.csv") if checkpoints(out) else []
        return {int(float(row["process"])) for row in episodes if row["parent"] and of(row)}

    with two_nodes(cpus_each=2) as nodes:

        def start(*words):
            command = [sys.executable, "-m", "reverie", *map(str, words), "--ray", nodes.address]
            return subprocess.Popen(command, env=nodes.variables, stderr=subprocess.PIPE, text=True)

        driver = start(
            "train", "dqn", f"{code / 'task.py'}:Flaky", "--steps", 19_000, "--out", out, *as_flags(settings)
        )
        try:
            wait_for(lambda: len(processes()) == 2, driver)
            assert len(processes(lambda row: float(row["parent"]) == nodes.second.pid)) == 1
            shutil.rmtree(code)  # so a new collector can only have the code that is sent to it
            nodes.kill_second()  # first, since a collector that hangs may start again on either node
            wait_for(lambda: len(processes()) == 3, driver)
            trigger.touch()
            wait_for(lambda: len(processes()) >= 4, driver)
            driver.kill()
            assert "no answer in 15 s" in driver.communicate()[1]
            shutil.copytree(kept, code)
            steps = saved_step(out) + 200
            driver = start("resume", out, "--steps", steps)
            assert driver.wait(300) == 0, driver.stderr.read()
        finally:
            driver.kill()
    assert summary(out)["steps"] == steps and audit(out) >= 1


SHARING = """
import warnings, ray, reverie
from reverie.cluster import collectors

collectors.PATIENCE_SECONDS = 3
ray.init({address!r})
busy = ray.remote(num_cpus=1)(type("Busy", (), dict(ready=lambda self: None)))
holders = [busy.remote() for _ in range(2)]
ray.get([own.ready.remote() for own in holders])
seen = []
with warnings.catch_warnings(record=True) as caught:
    reverie.train("dqn", {env!r}, steps=400, out="run", overrides={settings!r}, ray="auto", callbacks=[seen.append])
assert any("share those that are busy" in str(own.message) for own in caught)
assert seen[-1].metrics["collector_failures"] == 1 and ray.is_initialized()
"""


def test_on_a_busy_cluster_collectors_share_cpus_and_one_error_counts_once(tmp_path):
    (trigger := tmp_path / "trigger").touch()
    settings = TINY | {"env.kwargs": {"fault": "raises", "trigger": str(trigger)}}
    with two_nodes() as nodes:
        script = SHARING.format(address=nodes.address, env=f"{flaky_env.__file__}:Flaky", settings=settings)
        done = subprocess.run([sys.executable, "-c", script], env=nodes.variables, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
