"""Candidates, factors, bins, memory and CVaR, from training to export."""

import functools
import json

import numpy as np
import pytest
import structured_tasks as tasks
from gymnasium.spaces import Box, MultiBinary
from run_folders import TINY, assert_same_run, interrupt, train_tiny

import reverie
from reverie.cli.main import run as command

QUICK = {"agent.gamma": 0.5, "eval.episodes": 2, "optimiser.learning_rate": "0:3e-3, 100%:1e-4"}
SHORT = {"replay.sequence_length": 6, "replay.burn_in": 2}
LEARNED = {
    # The preset, its steps and settings, and the shortfall of random play.
    "Offers": ("dqn", 6_000, {}, 7),
    "Gauges": ("dqn", 8_000, {}, 0.83),
    "Dials": ("dqn", 8_000, {}, 0.55),
    "Aim": ("dqn", 5_000, {"env.action_bins": 5}, 0.9),
    "Echo": ("r2d2", 10_000, SHORT | {"net.memory": 32, "train.every": 4}, 0.47),
}


@pytest.fixture(scope="module", params=LEARNED)
def learned(request, tmp_path_factory):
    preset, steps, settings, _ = LEARNED[request.param]
    name, out = f"structured_tasks:{request.param}", tmp_path_factory.mktemp("learned")
    return getattr(tasks, request.param)(), reverie.train(
        preset, name, steps=steps, out=out, overrides=QUICK | settings
    )


def test_it_learns(learned):
    env, run = learned
    assert tasks.shortfall(env, reverie.load(run)) < 0.1 * LEARNED[type(env).__name__][3]


def test_it_is_watched_and_exported(learned, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    env, run = learned
    assert not command(["watch", str(run.folder), "--out", str(tmp_path / "it.gif"), "--steps", "3"])
    assert not command(["export", str(run.folder), "--out", str(tmp_path / "it.onnx")])
    session, policy = onnxruntime.InferenceSession(tmp_path / "it.onnx"), reverie.load(run)
    ports = {port.name: port for port in session.get_inputs()}
    memory = {"memory": np.zeros((1, ports["memory"].shape[1]), np.float32)} if "memory" in ports else {}
    observation, info = env.reset(seed=0)
    for _ in range(5):
        entries = observation.items() if isinstance(observation, dict) else [("", observation)]
        given = {f"observation.{key}".rstrip("."): np.asarray(own) for key, own in entries}
        given = {
            name: own.astype(np.float32 if own.dtype.kind == "f" else np.int64)[None] for name, own in given.items()
        }
        given |= {name: mask[None] > 0 for name, mask in info.items()}
        chosen, values, *following = session.run(None, given | memory)
        np.testing.assert_allclose(values[0], policy.values(observation), atol=1e-3)
        action, memory = policy(observation, info.get("action_mask")), dict(zip(memory, following, strict=True))
        assert (
            np.ravel(chosen).tolist()
            == np.hstack(list(action.values()) if isinstance(action, dict) else [action]).tolist()
        )
        observation, *_, info = env.step(action)


@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("rainbow", "Offers", {"env.num_envs": 2, "env.frame_stack": 2}),
        ("bootstrapped", "Offers", {"ensemble.heads": 2, "agent.distribution": "iqn"}),
        ("bootstrapped", "Dials", {"ensemble.heads": 2, "env.num_envs": 2}),
        ("c51", "many_dials", {"env.num_envs": 2}),
        ("r2d2", "Dials", SHORT | {"net.memory": 4}),
        ("iqn", "Levers", SHORT | {"net.memory": 4, "env.action_bins": 3, "agent.cvar": 0.5, "train.seeds": 3}),
    ],
)
def test_it_resumes_exactly(preset, env, settings, tmp_path):
    train = functools.partial(train_tiny, settings=settings, preset=preset, env=f"structured_tasks:{env}", steps=200)
    straight = train(tmp_path / "straight")
    interrupt(functools.partial(train, tmp_path / "paused"), 100)
    assert_same_run(reverie.resume(tmp_path / "paused").folder, straight.folder)


@pytest.mark.parametrize(("preset", "name"), [("r2d2", "Dials"), ("dqn", "Offers")])
def test_a_learner_goes_on_exactly_in_each_stream(preset, name, tmp_path):
    def play(out, pause):
        envs = [getattr(tasks, name)() for _ in range(2)]
        settings = TINY | (SHORT | {"net.memory": 4} if preset == "r2d2" else {})
        spaces = envs[0].observation_space, envs[0].action_space
        learner = reverie.Learner(preset, *spaces, out=out, steps=150, streams=2, masks=True, overrides=settings)
        shown, actions = [env.reset(seed=stream) for stream, env in enumerate(envs)], []
        for step in range(150):
            stream = int(step % 3 == 0)
            actions.append(learner.act(shown[stream][0], shown[stream][1]["action_mask"], stream))
            if step == pause:
                learner.close()
                learner = reverie.Learner.open(out)
            observation, reward, _, is_over, info = envs[stream].step(actions[-1])
            learner.observe(observation, reward, False, is_over, stream, action_mask=info["action_mask"])
            shown[stream] = envs[stream].reset(seed=step) if is_over else (observation, info)
        learner.close()
        return np.array(actions), reverie.load(out).values(shown[0][0])

    for ours, theirs in zip(play(tmp_path / "paused", 77), play(tmp_path / "straight", None), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("preset", "share", "action"), [("qr-dqn", 1, 1), ("qr-dqn", 0.25, 0), ("iqn", 0.25, 0)])
def test_cvar_turns_down_a_gamble_that_pays_on_average(preset, share, action, tmp_path, capsys):
    settings = {"agent.cvar": share, "agent.epsilon": 0.5, "eval.episodes": 8}
    run = reverie.train(preset, "structured_tasks:Gamble", steps=6_000, out=tmp_path, overrides=settings)
    assert reverie.load(run)(0) == action
    assert not command(["eval", str(run.folder), "--json"])
    assert json.loads(capsys.readouterr().out)["seeds"][0].get("cvar") == (0.5 if share < 1 else None)


@pytest.mark.parametrize(
    ("preset", "env", "settings", "message"),
    [
        ("muesli", "Dials", {}, "combinations.*Muesli"),
        ("dyna", "Aim", {"env.action_bins": 3, "env.factored": "on"}, "factored, and DynaAgent"),
        ("m-dqn", "Dials", {"env.factored": "on"}, "Factored actions.*Munchausen"),
        ("r2d2", "Offers", {"env.candidates": "on"}, "without net.torso and net.memory"),
        ("dyna", "Echo", {"net.memory": 8}, "net.memory learns from sequences"),
        ("muesli", "Echo", {"net.memory": 8}, "net.memory is an option of the value agent"),
        ("bootstrapped", "Echo", {"net.memory": 8}, "net.memory stores one state"),
        ("r2d2", "Echo", {"replay.capacity": 50}, "cannot hold a sequence of 72 steps"),
        ("rainbow", "Gamble", {"agent.cvar": 0.5}, "qr-dqn or iqn"),
        ("dqn", "Aim", {}, "env.action_bins"),
    ],
)
def test_a_combination_that_is_not_built_is_refused(preset, env, settings, message, tmp_path):
    with pytest.raises(reverie.InputError, match=message):
        reverie.train(preset, f"structured_tasks:{env}", out=tmp_path / "run", overrides=settings)
    assert not (tmp_path / "run").exists()


def test_an_agent_that_cannot_score_candidates_reads_them_flat(tmp_path, capsys):
    for preset, is_shared in (("dqn", True), ("dyna", False)):
        words = ["train", preset, "structured_tasks:Offers", "--steps", "20", "--eval.episodes", "0"]
        assert not command([*words, "--out", str(tmp_path / preset)])
        assert ("one network scores each of the 40 candidates" in capsys.readouterr().out) == is_shared


def test_a_mask_must_leave_each_factor_a_choice(tmp_path):
    with reverie.Learner("dqn", Box(0, 1, (1,)), MultiBinary(13), out=tmp_path, masks=True) as learner:
        with pytest.raises(reverie.InputError, match="allows nothing for one of the factors"):
            learner.act([0.0], [0, 0] + [1] * 24)
        assert learner.act([0.0], [0, 1] * 13).tolist() == [1] * 13
