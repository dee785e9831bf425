"""What a Python caller sees of a run, in a script and in a notebook."""

import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas
import pytest
from drifting_env import Drift
from run_folders import contents, interrupt, rows, train_tiny

import reverie
from reverie import InputError, Progress, Run
from reverie.training.plots import smoothed
from reverie.training.progress import TimeLeft

EVALUATED = {"eval.episodes": 2, "eval.period": 200, "log.info_keys": ["is_success"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("run"), EVALUATED, seeds=2)


@pytest.fixture
def notebook(monkeypatch):
    """What a kernel would be asked to show."""
    shown = []

    def display(bundle, **_):
        shown.append(bundle)
        return SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    return shown


def test_a_run_opens_from_its_folder_with_its_tables(run):
    opened = Run.open(run.folder)
    assert (opened.steps, opened.status, opened.eval_returns) == (400, "finished", run.eval_returns)
    assert opened.verdicts == run.verdicts and set(opened.verdicts) == {0, 1}
    for table, name in ((opened.episodes, "episodes.csv"), (opened.evaluations, "evals.csv")):
        expected = pandas.read_csv(run.folder / name, float_precision="round_trip")
        pandas.testing.assert_frame_equal(pandas.DataFrame(table), expected)


def test_an_interrupted_run_opens_and_a_folder_without_one_is_named(tmp_path):
    with pytest.raises(InputError, match=r"holds no run. Give the folder that reverie\.train wrote"):
        Run.open(tmp_path)
    interrupt(lambda callbacks: train_tiny(tmp_path, callbacks=callbacks), 200)
    assert (Run.open(tmp_path).status, Run.open(tmp_path).steps) == ("interrupted", 200)


def test_a_plot_has_each_seeds_episodes_and_evaluations(run):
    figure = run.plot(smoothing=0)
    lines = iter(figure.axes[0].lines)
    for seed in "01":
        for name, column in (("episodes.csv", "return"), ("evals.csv", "mean_return")):
            expected = [[float(row["step"]), float(row[column])] for row in rows(run, name) if row["seed"] == seed]
            assert next(lines).get_xydata().tolist() == expected
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="`smoothing` is the share"):
        run.plot(smoothing=20)


def test_smoothing_averages_a_window_of_steps():
    assert smoothed(np.array([1, 2, 3, 10]), np.array([0.0, 3, 9, 7]), 0.2).tolist() == [1.5, 4, 6, 7]


def test_the_time_left_does_not_count_the_start():
    left = TimeLeft()
    said = [left.after(Progress(step, 1100, seconds, {})) for step, seconds in ((100, 60), (200, 70), (1100, 99))]
    assert said == ["", "  0:01:30 left", ""]


def test_a_script_prints_nothing_unless_it_asks(tmp_path, capsys):
    train_tiny(tmp_path / "quiet")
    assert capsys.readouterr().out == ""
    train_tiny(tmp_path / "shown", progress=True)
    printed = capsys.readouterr().out
    assert "is read as" in printed and "step 400/400" in printed and "Run folder" in printed
    with pytest.raises(InputError, match=r"already holds a run\. Choose another `out`"):
        train_tiny(tmp_path / "quiet")


def test_a_notebook_gets_a_curve_and_the_verdict(tmp_path, notebook, capsys):
    train_tiny(tmp_path, EVALUATED)
    assert "step 400/400" in notebook[-1]["text/plain"] and notebook[-1]["text/html"].count("<circle") >= 1
    assert "Verdict, seed 0" in capsys.readouterr().out


def test_a_cell_that_is_run_again_goes_on_with_its_own_run_and_touches_no_other(tmp_path, notebook):
    def cell(repeatable=True, gamma=0.9, **arguments):
        return train_tiny(tmp_path, {"agent.gamma": gamma}, env=lambda: Drift(repeatable), **arguments)

    interrupt(cell, 200)
    assert cell().steps == 400
    before = contents(tmp_path)
    assert cell().status == "finished"
    with pytest.raises(InputError, match=r"agent.gamma = 0.9 where this call has 0.8"):
        cell(gamma=0.8)
    with pytest.raises(InputError, match="environment was defined differently"):
        cell(repeatable=False)
    assert contents(tmp_path) == before


def test_a_cell_that_fits_again_must_have_the_same_log(tmp_path, notebook):
    def cell(pay):
        log = {
            "episode": np.arange(60),
            "x": np.arange(60.0) % 7,
            "action": np.arange(60) % 2,
            "terminated": np.ones(60),
        }
        return reverie.fit("bc", log | {"reward": pay * log["action"]}, steps=20, out=tmp_path)

    assert cell(1.0).steps == cell(1.0).steps == 20
    with pytest.raises(InputError, match="of another log"):
        cell(2.0)


def test_an_environment_that_a_script_defines_is_found_again_until_it_changes(tmp_path):
    limit = [5]
    with pytest.warns(reverie.ReverieWarning, match="cannot be imported"):
        run = train_tiny(tmp_path, env=lambda: gymnasium.wrappers.TimeLimit(Drift(), limit[0]))
    scores = reverie.evaluate(reverie.resume(run, steps=440), episodes=4, against={"left": lambda _: 0})
    table = pandas.DataFrame(scores.episodes).pivot(index="episode", columns="player", values="return")
    assert scores.mean_return == pytest.approx(table["policy"].mean()) and table.shape == (4, 2)
    assert scores.difference("left").mean == pytest.approx((table["policy"] - table["left"]).mean())
    assert "Against left: mean return" in repr(scores)
    limit[0] = 6
    with pytest.raises(InputError, match="Give it again with `env`"):
        reverie.evaluate(run)


def test_what_is_no_path_is_named_where_a_path_is_needed(run, tmp_path):
    calls = [
        lambda: reverie.evaluate(reverie.load(run)),
        lambda: reverie.evaluate([run]),
        lambda: reverie.load([run]),
        lambda: reverie.export(run, None),
        lambda: reverie.train("dqn", "CartPole-v1", config={"agent.gamma": 0.9}),
        lambda: reverie.sweep("dqn", "CartPole-v1", config={"agent.gamma": 0.9}),
        lambda: reverie.report(run, out=1),
    ]
    for call in calls:
        with pytest.raises(InputError, match="is not a path"):
            call()
    with pytest.raises(InputError, match="is no baseline"):
        reverie.evaluate(run, against=run)
