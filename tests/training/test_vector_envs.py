"""Whole runs on vector environments."""

import functools

import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly
from envs.vector_tasks import Walks
from run_folders import TINY, assert_same_run, bits, checkpoints, interrupt, train_tiny

import reverie
from reverie import InputError, ReverieWarning
from reverie.cli.main import run as run_command
from reverie.config.layers import Layer
from reverie.envs.vector.staggered import Taken
from reverie.loops.staggered import extras_of
from reverie.settings.plan import make_plan

TASKS = "envs.vector_tasks"


def test_a_run_is_that_of_single_environments_and_resumes_exactly(tmp_path):
    settings = {"env.num_envs": 3, "eval.episodes": 6, "eval.period": 120, "log.every": 120}
    start = functools.partial(train_tiny, settings=settings, steps=360, seeds=2)
    singly = start(tmp_path / "singly", env=f"{TASKS}:Walk")
    interrupt(functools.partial(start, tmp_path / "batched", env=f"{TASKS}:synchronous"), 120)
    batched = reverie.resume(tmp_path / "batched")
    ours, theirs = (bits(checkpoints(run)[-1]) for run in (batched, singly))
    assert {name.rpartition("/")[2] for name in ours if ours[name] != theirs[name]} <= {"digest"}
    assert repr(episodes(batched)) == repr(episodes(singly)) and batched.eval_returns == singly.eval_returns


def test_a_batch_that_idles_after_each_end_learns_the_true_values(tmp_path):
    """With rewards of 3, 3, 2 and 3 for the best actions, and none after a termination."""
    settings = {"env.num_envs": 2, "env.kwargs": {"lengths": [2, 4]}, "eval.episodes": 5, "agent.rewards": "raw"}
    run = train_briefly(f"{TASKS}:Walks", tmp_path, settings | {"train.every": 1, "agent.epsilon": 0.5}, steps=2400)
    lengths = [row["length"] for row in episodes(run)]
    assert (lengths.count(2), lengths.count(4), len(lengths)) == (600, 300, 900)
    policy = reverie.load(run)
    best = [policy.values(np.float32([0, length]))[2] for length in (2, 4)]
    np.testing.assert_allclose(best, [3 + 2.7, 3 + 2.7 + 1.62 + 2.187], rtol=0.05)
    assert reverie.evaluate(run, episodes=5).returns[0].tolist() == [6, 11, 6, 11, 6]  # not the first five to end
    with pytest.warns(ReverieWarning, match=r"2 open episode\(s\) were truncated"):
        reverie.resume(run, steps=2440)
    with pytest.raises(InputError, match=r"env\.num_envs = 2, but the vector environment has 3"):
        reverie.resume(run, steps=2480, env=lambda lengths: Walks())


def test_an_idling_batch_repeats_wherever_it_pauses(tmp_path):
    settings = {"env.num_envs": 3, "log.every": 60}
    first = train_tiny(tmp_path / "first", settings, "bootstrapped", f"{TASKS}:Walks", 120)
    second = train_tiny(tmp_path / "second", settings | {"eval.period": 12}, "bootstrapped", f"{TASKS}:Walks", 120)
    assert_same_run(first, second)


def test_a_row_gets_each_member_s_extras_from_the_call_in_which_it_acted():
    row = [Taken(None, 0, None, {"mask": np.array(batch)}) for batch in ([1, 2], [3, 4])]
    assert extras_of(row)["mask"].tolist() == [1, 4]


def test_the_batch_sets_the_number_of_environments():
    settings = {key: value for key, value in TINY.items() if key != "env.num_envs"}
    assert make_plan("dqn", Walks, [Layer("test", settings)]).config.env.num_envs == 3
    with pytest.raises(InputError, match=r"env\.num_envs = 1, but the vector environment has 3 members"):
        make_plan("dqn", Walks, [Layer("test", TINY)])


def test_check_reads_gymnasium_s_own_batch(capsys):
    kwargs = ["id=CartPole-v1", "num_envs=4", "vectorization_mode=vector_entry_point"]
    assert run_command(["check", "gymnasium:make_vec", "--steps", "300", "--env.kwargs", *kwargs]) == 0
    out = capsys.readouterr().out
    assert "limit: 500 steps" in out and "batch: 4 members" in out and "does not repeat" not in out
