"""Whole runs of the ensemble presets."""

import functools

import numpy as np
import pytest
from run_folders import assert_same_run, checkpoints, interrupt, train_tiny

import reverie
from reverie.storage.archive import read_archive


@pytest.mark.parametrize("native", [True, False])
def test_ob2i_resumes_exactly_in_the_middle_of_a_backward_pass(native, tmp_path):
    settings = {"env.native": native, "ensemble.heads": 3, "ensemble.prior_scale": 1, "train.batch_size": 2}
    start = functools.partial(train_tiny, settings=settings, preset="ob2i", env="CartPole-v1", seeds=1 + native)
    whole = start(tmp_path / "whole").folder
    interrupt(functools.partial(start, tmp_path / "stopped"), 200)
    assert read_archive(checkpoints(tmp_path / "stopped")[-1]).arrays["seed-0/learner/replay/rest/length"] > 0
    assert_same_run(reverie.resume(tmp_path / "stopped").folder, whole)


@pytest.mark.shipped_compiler
def test_priors_find_the_treasure_of_a_deep_sea_and_the_heads_come_to_agree(tmp_path):
    seen = []
    overrides = {"env.kwargs": {"size": 12}, "log.every": 200}
    run = reverie.train(
        "bootstrapped", "DeepSea-v0", steps=12_000, out=tmp_path, overrides=overrides, callbacks=[seen.append]
    )
    assert run.eval_returns[0] == pytest.approx(0.99), "chance would need 49,000 steps to see it once"
    assert seen[-1].metrics["disagreement"] < seen[0].metrics["disagreement"] / 4
    start, unreachable = reverie.load(run).uncertainty(np.array([0, 11]))
    assert start.max() < unreachable.min()


def test_a_run_without_an_ended_episode_says_why_it_learns_nothing_and_one_head_has_no_uncertainty(tmp_path):
    with pytest.warns(reverie.ReverieWarning, match="needs an episode that has ended"):
        run = train_tiny(tmp_path, preset="ebu", env="MountainCar-v0", steps=100)
    with pytest.raises(reverie.InputError, match=r"ensemble\.heads"):
        reverie.load(run).uncertainty([0, 0])
