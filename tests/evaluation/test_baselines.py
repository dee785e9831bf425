import json

import judged_tasks
import numpy as np
import pytest
from judged_tasks import trained

from reverie.cli.main import run as command

FILE = judged_tasks.__file__


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return str(trained(tmp_path_factory.mktemp("run"), {"env.num_envs": 2}, length=3).folder)


def evaluated(capsys, *words):
    assert command(["eval", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_each_baseline_plays_the_policys_episodes(run, capsys):
    rules = [f"{FILE}:{name}" for name in ("right", "wrong", "FirstOnly")]
    result = evaluated(capsys, run, "--against", "random", *rules, "--env.kwargs", "noise=100", "--episodes", "200")
    assert result["seeds"][0]["std_return"] > 100
    for name, gain in {"right": 0, "wrong": 3, "FirstOnly": 2}.items():
        difference = result["against"][name]["difference"]
        np.testing.assert_allclose([difference["low"], difference["high"]], gain, atol=1e-3)
    assert (
        1.3 < result["against"]["random"]["difference"]["low"] < 1.5 < result["against"]["random"]["difference"]["high"]
    )


def test_a_folder_that_cannot_be_written_to_is_still_evaluated(run, capsys, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.mkdtemp", refuse)
    assert "random" in evaluated(capsys, run, "--against", "random")["against"]


def test_baselines_play_the_same_episodes_in_a_vector_environment(tmp_path, capsys):
    result = evaluated(capsys, str(trained(tmp_path, env="many").folder), "--against", f"{FILE}:wrong")
    assert result["against"]["wrong"]["difference"] == {"mean": 1, "low": 1, "high": 1, "samples": 20}


def test_a_report_draws_the_baselines_of_the_runs_own_task_and_the_diagnostics(run, tmp_path, capsys):
    assert command(["eval", run, "--against", f"{FILE}:FirstOnly"]) == 0
    assert (
        "Against FirstOnly: mean return 1; paired difference 2 (2 to 2). The policy is ahead."
        in capsys.readouterr().out
    )
    assert command(["eval", run, "--against", f"{FILE}:wrong", "--env.kwargs", "pay=7"]) == 0
    assert command(["report", run, "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ">FirstOnly<" in page and ">random<" in page and ">wrong<" not in page
    assert all(f'id="{name}-0-0"' in page for name in ("loss", "mean_q", "action_entropy"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--against", "greedy"], "'greedy' is no baseline"),
        (["--against", f"{FILE}:outside"], "returned 0, which is no action. Give one such as 5"),
        (["--against", f"{FILE}:broken"], "The baseline 'broken' raised IndexError"),
        (["--agent.gamma", "0.5"], "agent.gamma belongs to the trained policy"),
        (["--env.kwargs", "colour=3"], "colour"),
    ],
)
def test_bad_input_is_named(run, words, message, capsys):
    assert command(["eval", run, *words]) == 2
    assert message in capsys.readouterr().err
