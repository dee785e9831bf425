"""Whole runs on environments whose state or registration lies outside their own class."""

import dataclasses
import functools

import gymnasium
import pytest
from run_folders import TINY, as_flags, assert_same_run, interrupt, rows, summary, train_tiny
from stored_work import unpacked

import reverie
from reverie import ReverieWarning
from reverie.cli.main import run as run_command
from reverie.config.layers import Layer
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import read_policy

TASKS = "envs.stateful_tasks"


@pytest.mark.filterwarnings("error:.*(repeat itself|carries state)")
def test_a_run_on_the_global_generators_repeats_and_resumes_exactly(tmp_path):
    start = functools.partial(train_tiny, settings={"eval.episodes": 2, "eval.period": 100}, env=f"{TASKS}:GlobalDice")
    start(tmp_path / "straight")
    interrupt(functools.partial(start, tmp_path / "stopped"), 200)
    assert_same_run(reverie.resume(tmp_path / "stopped"), tmp_path / "straight")


def test_a_calendar_starts_at_its_first_day_and_a_resume_says_that_it_starts_again(tmp_path):
    run = train_tiny(tmp_path, env=f"{TASKS}:Calendar", steps=100)
    assert [float(row["return"]) for row in rows(run, "episodes.csv")] == list(range(14))
    with pytest.warns(ReverieWarning, match="carries state"):
        reverie.resume(run, steps=120)


def test_a_simulator_that_dies_fails_the_run_at_its_step_though_close_fails_too(tmp_path, capsys):
    assert run_command(["train", "dqn", f"{TASKS}:BrokenPipe", "--out", str(tmp_path), *as_flags(TINY)]) == 1
    assert "Error: step(), at step 31 of the run" in capsys.readouterr().err
    assert summary(tmp_path)["status"] == "failed"


def test_an_id_that_only_this_program_knows_gets_a_warning_before_the_run(tmp_path, monkeypatch):
    spec = dataclasses.replace(gymnasium.spec("FrozenLake-v1"), id="Pond-v0")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr("reverie.training.starting.start_run", lambda *_: None)
    with pytest.warns(ReverieWarning, match=r"cannot be imported again.*`env`.* path/to/file\.py:NAME"):
        train_tiny(tmp_path, env=spec.id)


def test_first_weights_bring_the_reading_that_they_were_trained_with(tmp_path):
    folder, env = unpacked(tmp_path) / "mixed", "stored_tasks:Mixed"
    plans = [make_plan("dqn", env, [Layer("test", {"train.init_from": own})]) for own in (str(folder), "")]
    started, fresh, stored = *(plan.source.spaces for plan in plans), read_policy(folder).spaces
    assert (started.parts, started.clipped) == (stored.parts, True) != (fresh.parts, fresh.clipped)
    assert started.actions == fresh.actions != stored.actions
