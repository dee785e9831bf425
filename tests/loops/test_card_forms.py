"""The programs that a card gets, run on the CPU beside the CPU's own."""

import contextlib
import functools

import numpy as np
import pytest
from logged_shop import shop_log
from run_folders import DRIFT, assert_same_run, checkpoints, interrupt, rows, train_tiny
from safetensors.numpy import load_file

import reverie
from reverie.acting.player import build_player
from reverie.compiler import backend
from reverie.config.layers import Layer
from reverie.loops.groups import Group
from reverie.loops.logged import LoggedLoop
from reverie.loops.queued import QueuedLoop
from reverie.settings.for_log import plan_for_log
from reverie.settings.plan import make_plan

CARTPOLE = "CartPole-v1"
TRACES = {"agent.trace_decay": 0.8, "train.burst": 5, "replay.rollout_length": 4}


@contextlib.contextmanager
def as_on_card():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "is_for_card", lambda: True)
        yield


def assert_close(ours, theirs):
    """XLA fuses the two forms differently, so they round differently."""
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("preset", "env", "seeds", "settings"),
    [
        ("dqn", CARTPOLE, 2, {"eval.episodes": 3, "train.threads": 2}),
        ("dqn", CARTPOLE, 1, TRACES),
        ("dyna", CARTPOLE, 1, {"dyna.model_every": 3}),
        ("dqn", DRIFT, 1, TRACES),
    ],
    ids=["seeds", "traces", "dyna", "hosted"],
)
def test_both_forms_train_alike(tmp_path, preset, env, seeds, settings):
    train = functools.partial(train_tiny, settings=settings, preset=preset, env=env, steps=200, seeds=seeds)
    plain = train(tmp_path / "cpu")
    with as_on_card():
        assert train(tmp_path / "card").eval_returns == plain.eval_returns
    assert rows(tmp_path / "card", "episodes.csv") == rows(tmp_path / "cpu", "episodes.csv") != []
    saved = [load_file(checkpoints(tmp_path / name)[-1]) for name in ("card", "cpu")]
    assert_close(*({name: array for name, array in own.items() if "/learner/" in name} for own in saved))
    assert max(int(array) for name, array in saved[0].items() if name.endswith("agent/updates")) > 30


def test_a_card_s_run_resumes_to_the_same_bits(tmp_path):
    train = functools.partial(train_tiny, env=CARTPOLE, steps=200, seeds=2)
    with as_on_card():
        train(tmp_path / "straight")
        interrupt(functools.partial(train, tmp_path / "stopped"), 100)
        reverie.resume(tmp_path / "stopped")
    assert_same_run(tmp_path / "stopped", tmp_path / "straight")


def test_both_forms_fit_alike():
    def fitted():
        loop = LoggedLoop(plan.config, build_player(plan.config, plan.spaces), plan.episodes.log)
        loop.start(None)
        sums = loop.advance(0, 3)[0].sums
        assert sums.updates == 3 * plan.config.cycle
        return {name: np.array(array) for name, array in loop.snapshot()[0].items()} | {"sums": sums.sums}

    plan = plan_for_log("cql", shop_log(20), None, [Layer("test", {"net.hidden": [8], "data.holdout": 0})])
    plain = fitted()
    with as_on_card():
        assert_close(fitted(), plain)


def test_all_seeds_share_a_program_and_their_weights_leave_it_without_the_replay(monkeypatch):
    settings = {"train.seeds": 3, "train.threads": 3, "net.hidden": [8], "replay.capacity": 50_000}
    plan, fetched, split = make_plan("dqn", CARTPOLE, [Layer("test", settings)]), [], Group.split

    def noting(group, arrays, axes=None):
        fetched.append(sum(array.nbytes for array in arrays))
        return split(group, arrays, axes)

    with contextlib.closing(plan.source), as_on_card():
        loop = QueuedLoop(plan.config, build_player(plan.config, plan.source.spaces), plan.source.native)
        loop.start(None)
    monkeypatch.setattr(Group, "split", noting)
    assert len(loop.actors()) == len(loop.snapshot()) == 3
    weights, everything = fetched
    assert weights < 50_000 < everything / 3 / 16
