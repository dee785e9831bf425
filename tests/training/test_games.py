"""Whole runs on Atari and MinAtar."""

import contextlib
import functools
import json

import numpy as np
import pytest
from run_folders import assert_same_run, checkpoints, interrupt, rows, summary, train_tiny

import reverie
from reverie.acting.player import build_player
from reverie.cli.main import run
from reverie.config.layers import Layer
from reverie.loops.hosted import HostedLoop
from reverie.settings.plan import make_plan
from reverie.storage.archive import read_archive

GAME = "ALE/SpaceInvaders-v5"
ATARI = {
    "atari.size": 24,
    "env.num_envs": 2,
    "net.torso": "small",
    "replay.capacity": 1600,
    "train.every": 20,
    "agent.epsilon": 0.5,
    "eval.episodes": 1,
    "eval.max_steps": 30,
}
train = functools.partial(train_tiny, settings=ATARI, preset="fast-rainbow", env=GAME, steps=1600)


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return train(tmp_path_factory.mktemp("atari")).folder


def test_logged_scores_are_raw_and_for_whole_games_while_lives_end_returns(straight):
    arrays = read_archive(checkpoints(straight)[-1]).arrays
    reward, ending, age = (arrays[f"seed-0/learner/replay/ring/{name}"] for name in ("reward", "ending", "frames/age"))
    first = rows(straight, "episodes.csv")[0]
    length = int(first["length"])
    env = int(np.argmax(age[length] == 0))
    assert age[:length, env].tolist() == list(range(length))
    assert (ending[:length, env] == -1).sum() == 3, "the game has three lives"
    assert float(first["return"]) == reward[:length, env].sum() > np.count_nonzero(reward[:length, env])


def test_a_game_with_sticky_actions_resumes_exactly(straight, tmp_path):
    interrupt(functools.partial(train, tmp_path), 900)
    reverie.resume(tmp_path)
    assert_same_run(tmp_path, straight)
    assert "ale-py" in summary(tmp_path)["versions"]


def test_eval_gives_the_human_normalised_score(straight, capsys):
    assert run(["eval", str(straight), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["human_normalised"] == pytest.approx((found["mean_return"] - 148) / (1668.7 - 148))


def test_minatar_runs_compiled_and_resumes_exactly(tmp_path):
    start = functools.partial(train_tiny, settings={"env.num_envs": 4}, env="MinAtar/Breakout-v1")
    whole = start(tmp_path / "whole").folder
    interrupt(functools.partial(start, tmp_path / "stopped"), 200)
    assert_same_run(reverie.resume(tmp_path / "stopped").folder, whole)
    assert "native = true" in (whole / "config.toml").read_text()
    assert reverie.load(whole)(np.zeros((10, 10, 4), bool)) in range(3)


def test_a_lost_life_draws_a_new_head():
    settings = ATARI | {"ensemble.heads": 1000, "net.hidden": [2], "train.warmup": 10**6, "env.num_envs": 1}
    plan = make_plan(
        "bootstrapped", "BreakoutNoFrameskip-v4", [Layer("test", settings | {"train.every": 1, "train.burst": 1})]
    )
    with contextlib.closing(plan.source):
        loop, heads = HostedLoop(plan.config, build_player(plan.config, plan.source.spaces), plan.source), []
        loop.start(None)
        while not loop.advance(len(heads), 1)[0].ends.any():
            heads.append(int(loop.snapshot()[0]["memory/carry"][0]))
        endings = np.asarray(loop.snapshot()[0]["learner/replay/ring/ending"])[: len(heads), 0]
    assert len(set(heads)) == 5
    assert np.flatnonzero(np.diff(heads)).tolist() == np.flatnonzero(endings).tolist()
