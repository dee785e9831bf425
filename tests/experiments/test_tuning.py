import subprocess
import sys
import tomllib

import optuna
import psutil
import pytest
from run_folders import as_flags, summary
from sweeps import SETTINGS, tune_untrained, wait_for, write_env

from reverie.cli.main import run as run_command
from reverie.config.layers import Layer, flat, pin_schedules, stack
from reverie.errors import InputError, RunError
from reverie.experiments.jobs import checked_config
from reverie.experiments.search_space import SearchSpace, default_space
from reverie.experiments.trials import Study, is_behind
from reverie.presets import load_preset, preset_names
from reverie.settings.config import RunConfig
from reverie.settings.documents import file_layer


def stored(out):
    return optuna.load_study(study_name="reverie", storage=f"sqlite:///{out}/study.db")


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_has_a_default_space_of_valid_settings(name):
    config = pin_schedules(stack(RunConfig, load_preset(name).layers("vector")), 1000)
    space = SearchSpace("default", default_space(config), config)
    drawn = space.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())
    tuned = stack(RunConfig, [*load_preset(name).layers("vector"), space.layer(drawn)])
    factor, rates = (
        drawn["optimiser.learning_rate"],
        [own.optimiser.learning_rate.knots[0][1] for own in (config, tuned)],
    )
    assert rates[1] == pytest.approx(factor * rates[0], rel=1e-3)
    assert not (tuned.agent.backward and "agent.n_step" in drawn)


def test_a_space_has_lists_ranges_and_factors():
    table = {
        "net": {"hidden": [[8], [8, 8]]},
        "agent.n-step": {"low": 2, "high": 4},
        "agent.gamma": {"times": [1.5, 2]},
    }
    space = SearchSpace("mine", table | {"env.kwargs.size": {"low": 4, "high": 8}}, RunConfig())
    drawn = space.suggest(
        optuna.trial.FixedTrial({"net.hidden": "[8,8]", "agent.n_step": 3, "agent.gamma": 1.7, "env.kwargs.size": 5})
    )
    assert space.layer(drawn).entries == {
        "net.hidden": [8, 8],
        "agent.n_step": 3,
        "agent.gamma": 1,
        "env.kwargs.size": 5,
    }


@pytest.mark.parametrize(
    ("space", "flags", "message"),
    [
        ('"agent.gama" = [0.9]', [], "Did you mean 'agent.gamma'"),
        ('"agent.gamma" = 0.9', [], "nothing to search"),
        ('"agent.gamma" = { low = 0.9, high = 2 }', [], "out of range"),
        ('"agent.gamma" = { low = 0, high = 1, log = true }', [], "log scale"),
        ('"agent.double" = { times = [1, 2] }', [], "no multiples"),
        ('"train.steps" = [10]', [], "same for all trials"),
        ("", [], "nothing to tune"),
        ('"agent.gamma" = [0.9]', ["--agent.gamma", "0.5"], "both searched and given"),
        ('"agent.gamma" = [0.9]', ["--eval.episodes", "0"], "scored by evaluation"),
        ('"agent.gamma" = [0.9]', ["--trials", "0"], "trials"),
        ('"agent.gamma" = [0.9]', ["--storage", "nonsense"], "Cannot open"),
    ],
)
def test_bad_input_starts_no_trial(tmp_path, capsys, space, flags, message):
    (tmp_path / "space.toml").write_text(space)
    command = [
        "tune",
        "dqn",
        write_env(tmp_path),
        "--space",
        str(tmp_path / "space.toml"),
        "--out",
        str(tmp_path / "out"),
    ]
    assert run_command([*command, *flags]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.glob("out/*[bs]"))


def test_a_trial_that_is_behind_the_others_is_pruned(tmp_path):
    env, layers = write_env(tmp_path), (Layer("test", SETTINGS | {"train.steps": 800}),)
    _, base, *_ = checked_config("dqn", env, layers)
    space = SearchSpace("test", {"agent.gamma": [0.5]}, base)
    study = Study("dqn", env, layers, base, space, tmp_path, f"sqlite:///{tmp_path}/study.db", "reverie")
    unbeatable = optuna.trial.create_trial(value=9, intermediate_values=dict.fromkeys(range(8), 9))
    study.open().add_trials([unbeatable] * 5)
    assert study.run_trial(0)[:2] == (5, "pruned")
    assert 300 <= summary(tmp_path / "trials" / "5")["steps"] < 400


def test_a_trial_that_has_collapsed_is_behind_whatever_it_once_scored():
    record = optuna.create_study(direction="maximize")
    record.add_trials([optuna.trial.create_trial(value=5, intermediate_values=dict.fromkeys(range(8), 5))] * 5)
    assert [is_behind(record, index, score) for index, score in enumerate([0, 9, 9, 1])] == [False] * 3 + [True]


def test_a_choice_that_always_fails_is_seldom_tried_again(tmp_path, monkeypatch):
    def score(parameters):
        if parameters["agent.n_step"] == "2":
            raise RunError("it diverged")
        return parameters["agent.gamma"]

    space = "agent.n_step = [1, 2, 3]\nagent.gamma = {low = 0.5, high = 1}"
    tune_untrained(tmp_path, monkeypatch, space, score, trials=30)
    states = [trial.state.name for trial in stored(tmp_path / "out").trials]
    assert len(states) == 30 and 1 <= states.count("FAIL") <= 6


def test_two_tuners_share_a_study_and_leave_each_others_trials_alone(tmp_path, monkeypatch):
    def tune(out, score):
        storage = f"sqlite:///{tmp_path}/study.db"
        space = "agent.gamma = {low = 0.5, high = 1}"
        tune_untrained(tmp_path, monkeypatch, space, score, trials=4, out=tmp_path / out, storage=storage)

    def join_in_the_first_trial(_):
        if len(stored(tmp_path).trials) == 1:
            tune("second", lambda _: 1)
        return 2

    tune("first", join_in_the_first_trial)
    trials = stored(tmp_path).trials
    assert [trial.value for trial in trials] == [2, 1, 1, 1, 1]
    assert len({trial.params["agent.gamma"] for trial in trials}) == 5


def test_an_edit_to_the_code_is_refused_once_a_trial_has_a_score(tmp_path, monkeypatch):
    def fail(_):
        raise RunError("a bug")

    with pytest.raises(RunError, match="a bug"):
        tune_untrained(tmp_path, monkeypatch, "agent.n_step = [1, 2]", fail, trials=2)
    (tmp_path / "stakes.py").write_text("STAKES = 4")
    assert tune_untrained(tmp_path, monkeypatch, "agent.n_step = [1, 2]", lambda _: 7, trials=2).score == 7
    (tmp_path / "stakes.py").write_text("STAKES = 5")
    with pytest.raises(InputError, match=r"before an edit to .*bandit\.py:Bandit .* Undo the edit"):
        tune_untrained(tmp_path, monkeypatch, "agent.n_step = [1, 2]", lambda _: 7, trials=3)


def test_the_best_settings_of_short_trials_spread_their_schedules_over_a_longer_run(tmp_path, monkeypatch):
    space, settings = (
        "optimiser.learning_rate = {times = [2, 2.0001]}",
        {"optimiser.learning_rate": "0:1e-3, 100%:1e-4"},
    )
    winner = tune_untrained(tmp_path, monkeypatch, space, lambda _: 1, settings, trials=1)
    _, config, *_ = checked_config(
        "dqn", write_env(tmp_path), [file_layer(winner.file), Layer("", {"train.steps": "1M"})]
    )
    assert flat(config)["optimiser.learning_rate"] == "0:0.002, 1000000:0.0002"


def test_a_study_survives_a_kill_finds_the_best_setting_and_confirms_it(tmp_path, capsys):
    gate, out, env = tmp_path / "gate", tmp_path / "my study", write_env(tmp_path)
    gate.touch()
    # An agent that evaluates at random gets half the pay.
    (tmp_path / "space.toml").write_text('"agent.eval_epsilon" = [0.0, 1.0]')
    (tmp_path / "base.toml").write_text("agent.eval_epsilon = 1")
    flags = as_flags(SETTINGS | {"env.kwargs.gate": gate, "eval.episodes": 16})
    flags += as_flags({"steps": 400, "trials": 4, "confirm": 1, "workers": 1, "out": out})
    command = [
        "tune",
        "dqn",
        env,
        "--space",
        str(tmp_path / "space.toml"),
        "--config",
        str(tmp_path / "base.toml"),
        *flags,
    ]
    process = subprocess.Popen([sys.executable, "-m", "reverie", *command])
    wait_for(lambda: list(tmp_path.glob("waiting-*")), process)
    for own in (*psutil.Process(process.pid).children(), process):
        own.kill()
    process.wait()
    gate.unlink()

    assert run_command(command) == 0
    trials, said = stored(out).trials, capsys.readouterr().out
    assert [trial.state.name for trial in trials] == ["FAIL"] + ["COMPLETE"] * 4 and trials[0].params == trials[
        1
    ].params
    assert {trial.params["agent.eval_epsilon"] for trial in trials} == {"0.0", "1.0"}
    scores = {path.parent.name[:5]: summary(path)["seeds"] for path in out.glob("confirm/*/seed-1001")}
    assert scores["trial"][0]["eval_return"] == 3 > scores["untun"][0]["eval_return"] and "not ahead" not in said
    assert run_command(["config", "dqn", env, "--config", str(out / "best.toml")]) == 0
    config = tomllib.loads(capsys.readouterr().out)
    assert (config["agent"]["eval_epsilon"], config["net"]["hidden"], config["train"]["seed"]) == (0, [16], 0)
    assert run_command([*command, "--agent.gamma", "0.5"]) == 2
    assert "began with agent.gamma = 0.99" in capsys.readouterr().err and len(stored(out).trials) == 5
