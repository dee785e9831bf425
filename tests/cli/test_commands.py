import os
import re
import subprocess
import sys
import tomllib

import pytest
from run_folders import DRIFT, TINY, as_flags, contents, summary

from reverie.cli.main import run
from reverie.presets import Preset
from reverie.settings import plan


def printed_config(capsys, *words):
    assert run(["config", "dqn", "FrozenLake-v1", *words]) == 0
    return tomllib.loads(capsys.readouterr().out)


def test_settings_resolve_from_defaults_up_to_flags(tmp_path, capsys, monkeypatch):
    keys = ["atoms", "quantiles", "cosines", "target_quantiles", "policy_quantiles"]

    def level(number):
        """Each level sets one key fewer than the level below."""
        return {"agent": dict.fromkeys(keys[number:], 10 + number)}

    file = level(0) | {"family": {"vector": level(1)}, "tuned": {"FrozenLake-v1": level(2)}}
    monkeypatch.setattr(plan, "load_preset", lambda name, layers: Preset(name, (file,)))
    (tmp_path / "mine.toml").write_text("[agent]\ntarget_quantiles = 13\npolicy_quantiles = 13\n")
    agent = printed_config(capsys, "--agent.policy-quantiles", "14", "--config", str(tmp_path / "mine.toml"))["agent"]
    assert [agent[key] for key in keys] == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(("text", "steps"), [("100k", 100_000), ("1M", 1_000_000), ("1e5", 100_000)])
def test_steps_take_short_forms(capsys, text, steps):
    assert printed_config(capsys, "--steps", text, *as_flags(TINY))["train"]["steps"] == steps


def test_flags_take_lists_tables_and_negative_numbers(capsys):
    words = "--net.hidden 8 4 --stop_at_return -110 --env.kwargs map_name=8x8 --env.kwargs.is_slippery=false --seed=3"
    config = printed_config(capsys, *words.split())
    assert (config["net"]["hidden"], config["train"]["stop_at_return"], config["train"]["seed"]) == ([8, 4], -110, 3)
    assert config["env"]["kwargs"] == {"map_name": "8x8", "is_slippery": False}


def test_train_resume_and_eval_work_in_a_path_with_spaces_and_accents(tmp_path, capsys):
    out = str(tmp_path / "mes expériences" / "n° 1")
    assert run(["train", "dqn", DRIFT, "--steps", "200", "--out", out, *as_flags(TINY | {"eval.episodes": 2})]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"^step 200/200  return [\d.]+ .*loss", printed, re.MULTILINE)
    assert printed.startswith("Drift is read as:\n  observation: ")
    assert not {"\x1b", "\r"} & set(printed)
    assert "Evaluation, seed 0: mean return" in printed and printed.endswith(f"Run folder: {out}\n")

    assert run(["resume", out, "--steps", "0.3k"]) == 0
    assert summary(out)["steps"] == 300
    assert run(["eval", out, "--episodes", "3"]) == 0
    assert capsys.readouterr().out.endswith("over 3 episodes\n")


def test_a_run_goes_under_runs_by_default_and_its_failure_gives_status_1(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["train", "dqn", DRIFT, *as_flags(TINY | {"optimiser.learning_rate": 1e38})]) == 1
    assert capsys.readouterr().err.startswith("Error: The loss or its gradient is not finite")
    assert len(list(tmp_path.glob("runs/dqn-Drift-*/config.toml"))) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train rainbw CartPole-v1", "Did you mean 'rainbow'?"),
        ("train dqn Cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train dqn CartPole-v1 --agent.gama 0.9", "Did you mean 'agent.gamma'?"),
        ("train dqn CartPole-v1 --gamma 0.9", "Did you mean --agent.gamma?"),
        ("train dqn CartPole-v1 --stpes 5", "--steps"),
        ("train dqn CartPole-v1 --agent.gamma 1.5", "agent.gamma = '1.5' is out of range"),
        ("train dqn CartPole-v1 --steps -5", "--steps: train.steps = '-5' is out of range"),
        ("train dqn CartPole-v1 --seeds 0", "at least 1"),
        ("train dqn CartPole-v1 --net.hidden none", "net.hidden is empty"),
        ("train dqn Pendulum-v1", "continuous"),
        ("train dqn CartPole-v1 --config absent.toml", "absent.toml"),
        ("train dqn CartPole-v1 --init-from absent", "absent is not a folder"),
        ("train dqn CartPole-v1 --out old", "already holds a run"),
        ("train dqn CartPole-v1 --out results", "already holds episodes.csv"),
        ("train dqn CartPole-v1 --out old/config.toml", "is a file"),
        ("train dqn FrozenLake-v1 --out old/config.toml/run", "Cannot write to"),
        ("train dqn", "ENV"),
        ("train --net.hidden 8 dqn CartPole-v1", "PRESET and ENV go before"),
        ("trian dqn CartPole-v1", "train"),
        ("resume absent", "is not a folder"),
        ("resume results", "has no config.toml"),
        ("resume old", "was not written by reverie"),
        ("resume old --agent.gamma 0.9", "only `train`, `fit`, `check`"),
        ("eval results", "holds no run"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_writes_nothing(tmp_path, capsys, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "old" / "config.toml", tmp_path / "results" / "episodes.csv"):
        path.parent.mkdir()
        path.write_text("# precious\n")
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))

    assert run(line.split()) == 2

    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.startswith("Error: ") and printed.err.count("\n") == 1 and message in printed.err
    assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.parametrize(("name", "entry"), [("presets", "m-iqn"), ("envs", "CartPole-v1")])
def test_the_lists_start_each_line_with_a_name(capsys, name, entry):
    assert run([name]) == 0
    assert re.search(rf"^{entry} +\w", capsys.readouterr().out, re.MULTILINE)


def test_printed_settings_are_utf_8_in_an_ascii_locale(tmp_path):
    (tmp_path / "mine.toml").write_text('log.info_keys = ["réussi"]', encoding="utf-8")
    command = [sys.executable, "-m", "reverie", "config", "dqn", "FrozenLake-v1", "--config", tmp_path / "mine.toml"]
    printed = subprocess.check_output(command, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert tomllib.loads(printed.decode())["log"]["info_keys"] == ["réussi"]


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"]])
def test_help_imports_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "reverie", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Train an agent" in result.stdout and "cyclopts" in imported
    assert not imported & {"jax", "numpy", "gymnasium"}
