import numpy as np
import pytest
from made_up_runs import write_run

import reverie
from reverie.cli.main import run as run_command

pytestmark = pytest.mark.filterwarnings("ignore:Too few seeds")


@pytest.fixture
def runs(tmp_path):
    for preset, score in {"dqn": 100, "c51": 300, "iqn": 200}.items():
        write_run(tmp_path / preset, score, preset=preset)
    return tmp_path


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_figures_take_a_size_an_order_and_labels(runs):
    assert legend(reverie.report(runs)["curves-steps"]) == ["c51", "iqn", "dqn"]
    figures = reverie.report([runs], size=(4, 3), order=["dqn", "Ours"], labels={"dqn": "Plain", "iqn": "Ours"})
    assert legend(figures["curves-steps"]) == ["Plain", "Ours", "c51"]
    assert [own.get_text() for own in figures["aggregates"].axes[0].get_yticklabels()] == ["Plain", "Ours", "c51"]
    assert "beating c51" in figures["improvement"].axes[0].get_xlabel()
    assert {tuple(figure.get_size_inches()) for figure in figures.values()} == {(4, 3)}
    assert sorted(path.name for path in runs.iterdir()) == ["c51", "dqn", "iqn"]


def test_smoothing_changes_the_curves_and_no_score(runs):
    plain, smooth = (
        reverie.report(runs / "dqn", csv=runs / f"{share}.csv", smoothing=share)["curves-steps"].axes[0].lines[0]
        for share in (0, 0.4)
    )
    np.testing.assert_allclose([plain.get_ydata()[[0, -1]], smooth.get_ydata()[[0, -1]]], [[10, 100], [20, 90]])
    assert (runs / "0.csv").read_text() == (runs / "0.4.csv").read_text()


def test_the_command_takes_the_same_and_keeps_a_label_as_text(runs):
    flags = ["--size", "5", "2", "--order", "dqn", "--labels", "dqn=<b>$x$", "--smoothing", "0.1"]
    assert run_command(["report", str(runs), "--out", str(runs / "r.html"), *flags]) == 0
    page = (runs / "r.html").read_text()
    assert "&lt;b&gt;$x$" in page and "<b>" not in page and 'width="360pt"' in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"order": ["dnq"]}, "`order` names 'dnq'.*Did you mean 'dqn'"),
        ({"labels": {"dqn": "c51"}}, "same name"),
        ({"size": (800, 600)}, "in inches"),
        ({"curves": "eval"}, "is unknown"),
    ],
)
def test_bad_looks_are_named_and_nothing_is_written(runs, arguments, message):
    with pytest.raises(reverie.InputError, match=message):
        reverie.report(runs, runs / "r.html", **arguments)
    assert not (runs / "r.html").exists()
