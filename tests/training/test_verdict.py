import json
from types import SimpleNamespace

import judged_tasks
import numpy as np
import pytest
from judged_tasks import Guess, trained

import reverie
from reverie import plugins
from reverie.cli.main import run as command
from reverie.evaluation.evaluators import Episodes
from reverie.settings.config import RunConfig
from reverie.training.statistics import Evaluation
from reverie.training.verdict import History, judged_by_play


def test_a_run_that_learned_says_so_and_keeps_saying_it(tmp_path, capsys):
    run = trained(tmp_path)
    verdict = run.verdicts[0]
    assert (verdict.learned, verdict.score.mean, verdict.notes) == (True, 1, ())
    assert 0.4 < verdict.random.low < verdict.random.high < 0.6
    assert reverie.resume(run).verdicts == run.verdicts
    assert command(["resume", str(tmp_path)]) == 0
    assert "Verdict, seed 0: better than random. It scores 1 (1 to 1)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kwargs", "cause"), [({"shown": False}, "state looks hidden. Try env.frame_stack"), ({"pay": 0}, "never seen")]
)
def test_one_that_did_not_names_the_cause(kwargs, cause, tmp_path):
    verdict = trained(tmp_path, **kwargs).verdicts[0]
    assert str(verdict).startswith("no better than random") and cause in str(verdict)


def test_episodes_that_evaluation_cuts_are_not_compared_with_whole_ones(tmp_path):
    verdict = trained(tmp_path, {"eval.max_steps": 4}, shown=False, length=20, pay=-1).verdicts[0]
    assert verdict.learned is False and -3 < verdict.random.mean < -1


def test_many_environments_leave_room_for_long_episodes_at_random(tmp_path):
    assert trained(tmp_path, {"env.num_envs": 16}, steps=8000, length=100).verdicts[0].learned


def test_episodes_that_are_all_the_same_are_named(tmp_path):
    assert "All 20 evaluation episodes were the same one" in str(trained(tmp_path, heads=0).verdicts[0])


@pytest.mark.parametrize(("env", "are_alike"), [("DeepSea-v0", True), ("CartPole-v1", False)])
def test_so_they_are_in_a_native_environment(env, are_alike, tmp_path):
    overrides = {"eval.period": 1000, "optimiser.learning_rate": 0}
    verdict = reverie.train("dqn", env, steps=2000, out=tmp_path, overrides=overrides | {"eval.episodes": 9}).verdicts[
        0
    ]
    assert ("the same one" in str(verdict)) == are_alike
    assert are_alike or verdict.random.low < 22.2 < verdict.random.high


@pytest.mark.parametrize("length", [1, 40, 400])
def test_it_takes_under_a_twentieth_of_the_steps(length, tmp_path):
    env, before = plugins.load(f"{judged_tasks.__file__}:Guess"), []
    overrides = {"env.kwargs": {"shown": False, "length": length}, "eval.episodes": 4, "log.every": 4000}
    reverie.train(
        "auto", env, steps=4000, out=tmp_path, overrides=overrides, callbacks=[lambda _: before.append(env.steps)]
    )
    assert 0 < env.steps - before[0] - 4 * length < 0.05 * (4000 + 4 * length)


@pytest.mark.parametrize("shown", [True, False])
def test_a_learner_is_judged_by_its_training_episodes(shown, tmp_path):
    env = Guess(shown)
    env.reset(seed=0)
    with reverie.Learner("auto", env.observation_space, env.action_space, out=tmp_path, steps=3000) as learner:
        for _ in range(3000):
            learner.observe(*env.step(learner.act(env.reset()[0]))[:4])
    assert json.loads((tmp_path / "summary.json").read_text())["seeds"][0]["verdict"]["learned"] is shown


def judged(gain, seed=0, returns=None, best=None, spread=1.0, **metrics):
    """A policy whose returns are `gain` above random play's, on episodes that differ by `spread`."""
    random = np.random.default_rng(seed)
    starts = spread * random.normal(size=2000)

    def play(numbers, gain):
        return Episodes(starts[numbers] + gain + random.normal(size=len(numbers)), 10 * len(numbers))

    evaluator = SimpleNamespace(
        more=lambda actor, seed, numbers, budget: play(numbers, gain),
        at_random=lambda seed, numbers, budget: play(numbers, 0),
    )
    returns = random.normal(size=400) if returns is None else returns
    episodes = np.column_stack([np.linspace(2000, 100_000, 400), returns, np.full(400, 10)])
    statistics = SimpleNamespace(seed=0, best=best, reward_range=(-1, 1), metrics=metrics)
    return judged_by_play(History(RunConfig(), statistics, 100_000, episodes), evaluator, None, play(range(20), gain))


def test_chance_seldom_passes_and_a_gain_seldom_fails_however_the_starts_differ():
    assert sum(judged(0, seed).learned for seed in range(400)) <= 20
    assert sum(judged(0.5, seed, spread=100).learned for seed in range(400)) >= 380


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"gain": -1, "mean_q": 1e4}, "diverging"),
        ({"gain": -1, "returns": np.linspace(-9, -1, 400)}, "still rising. Start again with steps=400000"),
        ({"gain": -1, "returns": np.arange(400) == 7}, "seldom seen: in 1 of 400"),
        ({"gain": -1, "returns": np.arange(400) % 2 + 5}, "stuck in a loop"),
        ({"gain": 5, "best": Evaluation(40_000, 10.0)}, "far below the best, which scored 10 at step 40,000"),
    ],
)
def test_each_note_has_its_own_sign(arguments, words):
    assert words in str(judged(**arguments))
    assert words not in str(judged(arguments["gain"], mean_q=50, best=Evaluation(40_000, arguments["gain"] + 0.3)))
