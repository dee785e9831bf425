import re
import shutil
import sys

import offline
import pytest
from made_up_runs import write_run
from playwright.sync_api import sync_playwright
from run_folders import contents, rows, train_tiny

from reverie.cli.main import run as run_command
from reverie.experiments.report.comparison import curve
from reverie.experiments.report.groups import grouped
from reverie.experiments.report.runs import read_runs

MARKUP = '<img src="http://localhost:1/x" onerror="document.title=1"></text></svg><script>document.title=2</script>'
FORMULA = "=1+$x_2$"


def report(tmp_path, *arguments):
    flags = ["--out", tmp_path / "report.html", "--csv", tmp_path / "scores.csv"]
    assert run_command(["report", *map(str, (*arguments, *flags))]) == 0
    return {(row["task"], row["method"]): row for row in rows(tmp_path, "scores.csv")}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_draws_the_page_with_no_error_and_no_request(tmp_path):
    for number, label in enumerate((MARKUP, FORMULA, "_plain")):
        for env in ("CartPole-v1", "<b>Mine</b>"):
            for seed in range(3):
                folder = tmp_path / "runs" / f"{number}-{env[1]}-{seed}"
                write_run(folder, 10 * number + seed, seed, env=env, log={"label": label}, net={"torso": label})
    table = report(tmp_path, tmp_path / "runs", "--figures", tmp_path / "figures", "--title", MARKUP)
    assert table["CartPole-v1", f"'{FORMULA}"]["mean"] == "11.0"
    assert table["all (normalised score)", "_plain"]["mean"] == str(21 / 22)
    assert (tmp_path / "figures" / "profiles.pdf").read_bytes().startswith(b"%PDF")
    assert len(list((tmp_path / "figures").glob("*.svg"))) == 5

    complaints, requests, address = [], [], (tmp_path / "report.html").as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline.BROWSER_FLAGS)
        page = browser.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.title() == MARKUP and page.locator("img, script, b").count() == 0
        for unit in ("steps", "seconds"):
            boxes = [line.bounding_box() for line in page.locator(f"[id^=curve-{unit}] path").all()]
            assert len(boxes) == 6 and all(box["width"] > 100 and box["height"] > 3 for box in boxes)
        legend = page.locator("#curves-steps text").all_text_contents()
        assert FORMULA in legend and "_plain" in legend
        assert MARKUP in page.locator("#scores").inner_text() and "net.torso" in page.locator(".settings").inner_text()
        assert "Too few seeds" in page.locator("#notes").inner_text()
    assert complaints == [] and requests == [address]


def test_a_task_in_which_no_episode_ended_gets_a_panel_that_says_so(tmp_path):
    write_run(tmp_path / "runs" / "usual", 5)
    report(tmp_path, tmp_path / "runs")
    assert "no episodes" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    write_run(tmp_path / "runs" / "endless", 5, env="Endless-v0", episodes=0)
    (other := tmp_path / "other").mkdir()
    report(other, tmp_path / "runs")
    assert (other / "report.html").read_text(encoding="utf-8").count("no episodes</text>") == 2  # by steps and by time


def test_only_runs_that_differ_in_their_seed_alone_are_pooled(tmp_path, capsys):
    runs = tmp_path / "runs"
    for seed in range(10):
        for gamma in (0.9, 0.99):
            write_run(runs / f"{gamma}-{seed}", seed**2 * gamma, seed, agent={"gamma": gamma}, log={"every": seed + 1})
    table = report(tmp_path, runs, runs / "0.9-0")
    assert list(table) == [("CartPole-v1", "dqn agent.gamma=0.99"), ("CartPole-v1", "dqn agent.gamma=0.9")]
    row = table["CartPole-v1", "dqn agent.gamma=0.9"]
    assert (row["seeds"], float(row["iqm"])) == ("10", pytest.approx(0.9 * (4 + 9 + 16 + 25 + 36 + 49) / 6))
    assert capsys.readouterr().err == ""


def test_a_label_is_never_pooled_with_other_settings_under_the_same_name(tmp_path):
    (tmp_path / "config.toml").write_text("mine = 1")
    write_run(tmp_path / "a", 1, 0, agent={"gamma": 0.9})
    write_run(tmp_path / "b", 2, 1, agent={"gamma": 0.5})
    write_run(tmp_path / "c", 100, 2, agent={"gamma": 0.9, "n_step": 5}, log={"label": "dqn agent.gamma=0.9"})
    assert sorted(row["mean"] for row in report(tmp_path, tmp_path).values()) == ["1.0", "100.0", "2.0"]


def test_what_is_no_finished_run_is_named_and_left_out(tmp_path, capsys):
    runs = tmp_path / "runs"
    for name, seed, status in (
        ("good", 0, "finished"),
        ("repeat", 0, "finished"),
        ("open", 1, "running"),
        ("torn", 2, "finished"),
    ):
        write_run(runs / name, 5 + seed, seed, status=status)
    with (runs / "open" / "episodes.csv").open("a") as file:
        file.write("1,10")
    (runs / "torn" / "summary.json").write_text("{")
    (runs / "photos").mkdir()
    table = report(tmp_path, runs, tmp_path / "absent")
    assert [(row["seeds"], row["mean"]) for row in table.values()] == [("1", "5.0")]
    said = capsys.readouterr().err
    for words in (
        "photos: it holds no run",
        "absent: it is not a folder",
        "torn: its files",
        "repeat: it repeats",
        "score yet",
    ):
        assert words in said


def test_atari_scores_are_human_normalised_and_arguments_tell_tasks_apart(tmp_path):
    write_run(tmp_path / "runs/a", 14.6, env="ALE/Pong-v5", kwargs={"mode": 0})
    write_run(tmp_path / "runs/b", -20.7, env="ALE/Pong-v5", kwargs={"mode": 1})
    table = report(tmp_path, tmp_path / "runs")
    assert [float(table[f"ALE/Pong-v5 mode={mode}", "dqn"]["human_normalised"]) for mode in (0, 1)] == [1, 0]
    assert table["all (human-normalised score)", "dqn"]["mean"] == "0.5"


def test_curves_are_means_over_seeds_and_time_follows_the_evaluations(tmp_path):
    write_run(tmp_path / "a", 100, 0)
    write_run(tmp_path / "b", 300, 1)
    runs = read_runs([tmp_path], "training", [])
    assert runs[0].curve[[0, 4, 6]].tolist() == [[100, 11, 10], [500, 15, 50], [700, 17, 70]]
    steps, (mean, low, high) = curve(runs, 0)
    assert mean == pytest.approx(steps / 5) and (low[-1], high[-1]) == pytest.approx((100, 300))
    assert read_runs([tmp_path / "a"], "evaluation", [])[0].curve.tolist() == [[500, 15, 50], [1000, 20, 100]]


@pytest.mark.parametrize(("encoding", "newline", "comma"), [("utf-8-sig", "\r\n", ";"), ("utf-8", "\n", ",")])
def test_a_run_whose_files_were_sorted_and_saved_again_reads_the_same(tmp_path, encoding, newline, comma):
    write_run(tmp_path / "run", 100)
    [before] = read_runs([tmp_path], "training", [])
    for file in (tmp_path / "run").iterdir():
        first, *lines = file.read_text().splitlines()
        text = "\n".join([first, *lines[::-1], ""]).replace(",", comma) if file.suffix == ".csv" else file.read_text()
        file.write_text(text, encoding=encoding, newline=newline)
    [after] = read_runs([tmp_path], "training", [])
    assert (after.curve.tolist(), after.first_return) == (before.curve.tolist(), before.first_return)


def test_one_seed_that_had_to_compile_delays_the_curve_no_more_than_the_table(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"runs/{seed}", 100, seed, summary={"wall_seconds": 520} if seed == 0 else {})
    evals = tmp_path / "runs/0/evals.csv"
    evals.write_text(evals.read_text().replace(",15,", ",515,").replace(",20,", ",520,"))
    seconds, (mean, _, _) = curve(read_runs([tmp_path / "runs"], "training", []), 1)
    [row] = report(tmp_path, tmp_path / "runs").values()
    assert (seconds[0], seconds[-1], mean[-1]) == (11, float(row["seconds"]), float(row["mean"]))


def test_the_steps_that_dyna_imagines_from_count(tmp_path):
    write_run(tmp_path / "run", 100, preset="dyna", summary={"environment_steps": 2000})
    assert report(tmp_path, tmp_path / "run")["CartPole-v1", "dyna"]["steps"] == "2000"
    assert read_runs([tmp_path / "run"], "evaluation", [])[0].curve[:, 0].tolist() == [1000, 2000]


def names(tmp_path):
    """How many seeds each task and method has."""
    groups = grouped(read_runs([tmp_path], "training", []), [], [])
    return {(task, method): len(runs) for method, tasks in groups.items() for task, runs in tasks.items()}


def test_sticky_actions_make_another_task(tmp_path):
    write_run(tmp_path / "a", 1, env="Pong-v4", atari={"sticky": 0.25}, log={"label": "dqn atari.sticky=0.25"})
    write_run(tmp_path / "b", 2, env="Pong-v4", atari={"sticky": 0.0})
    assert names(tmp_path) == {("Pong-v4 atari.sticky=0.25", "dqn"): 1, ("Pong-v4 atari.sticky=0.0", "dqn"): 1}


def test_environments_of_scripts_are_pooled_only_if_they_are_known_to_be_the_same(tmp_path):
    for seed, factory in enumerate(["Maze 1a", "Maze 1a", "Maze 2b", None, None]):
        write_run(tmp_path / str(seed), 1, seed, env="", summary={"factory": factory})
        write_run(tmp_path / f"registered-{seed}", 1, seed, env="Mine-v0", summary={"factory": factory or "Maze 2b"})
    tasks = {"Maze 1a": 2, "Maze 2b": 1, "unnamed environment 1": 1, "unnamed environment 2": 1}
    tasks |= {"Mine-v0 (code 1a)": 2, "Mine-v0 (code 2b)": 3}
    assert names(tmp_path) == {(task, "dqn"): count for task, count in tasks.items()}


def test_code_is_pooled_by_its_content_and_not_by_its_place(tmp_path):
    def write(seed, folder, env, agent, **more):
        code = {"code": {"env.id": env, "agent.kind": agent}} if env else {}
        kind = {"kind": f"/{folder}/agent.py:Mine"}
        write_run(tmp_path / str(seed), 1, seed, env=f"/{folder}/env.py:make", agent=kind, summary=code | more)

    write(0, "first", "e1", "a1")
    write(1, "copy", "e1", "a1")
    write(2, "first", None, None)
    assert names(tmp_path) == {("env.py:make", "dqn"): 3}
    shutil.rmtree(tmp_path / "2")
    write(3, "first", "e2", "a1")
    write(4, "first", "e1", "a2")
    write(5, "first", "e1", "a1", code_edited=True)
    assert names(tmp_path) == {
        ("env.py:make (code e1)", "dqn agent.kind=agent.py:Mine (code a1)"): 2,
        ("env.py:make (code e2)", "dqn agent.kind=agent.py:Mine (code a1)"): 1,
        ("env.py:make (code e1)", "dqn agent.kind=agent.py:Mine (code a2)"): 1,
        ("env.py:make (code e1)", "dqn (code edited during the run)"): 1,
    }


def test_a_report_holds_no_path_and_no_secret_and_still_tells_tasks_apart(tmp_path):
    runs = tmp_path / "runs"
    for number in range(2):
        kwargs = {
            "num_keys": number,
            "login": {"Password": f"hunter{number}"},
            "feed": f"https://me:hunter{number}@example.com",
            "id": f"hunter{number}00aa11bb22cc33dd",
            "data": f"/home/ada/my data/{number}/prices.csv",
            "store": f"sqlite:////home/ada/{number}.db",
        }
        for seed, source in enumerate(("/home/ada/x/old", "C:\\home\\ada\\new")):
            folder, label = runs / f"hunter{number}-{seed}", f"dqn from={source} agent.kwargs.token=hunter{seed}x"
            sections = {"train": {"init_from": source}, "agent": {"kwargs": {"token": f"hunter{seed}x"}}}
            status = "running" if number and seed else "finished"
            env = "/home/ada/env.py:make"
            write_run(folder, 1, env=env, status=status, kwargs=kwargs, log={"label": label}, **sections)
    (runs / "hunter-empty").mkdir()
    table = report(tmp_path, runs, "--figures", tmp_path / "figures")
    assert len(table) == 3 and all("env.py:make data=" in task and "num_keys=" in task for task, _ in table)
    assert {method.split()[1] for _, method in table} == {"from=old", "from=new"}
    for file in (tmp_path / "report.html", tmp_path / "scores.csv", *tmp_path.glob("figures/*.svg")):
        assert not re.search(rf"hunter|home|{re.escape(str(tmp_path))}", file.read_text(encoding="utf-8"))


def test_a_real_run_without_evaluation_is_scored_by_its_last_episodes(tmp_path, capsys):
    run = train_tiny(tmp_path / "run", seeds=2)
    last = [[float(row["return"]) for row in rows(run, "episodes.csv") if row["seed"] == seed][-20:] for seed in "01"]
    [row] = report(tmp_path, run.folder).values()
    assert float(row["mean"]) == pytest.approx(sum(sum(own) / len(own) for own in last) / 2)
    assert "Not evaluated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--out", "mine.html"], "exists already"),
        (["run", "--out", "new.pdf"], "End its name in .html"),
        (["run", "--out", "new.html", "--figures", "mine.html"], "Cannot write"),
        (["run", "--out", "new.html", "--baseline", "dqm"], "Did you mean 'dqn'"),
        (["absent", "--out", "new.html"], "nothing to report"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_run("run", 1)
    (tmp_path / "mine.html").write_text("mine")
    before = contents(tmp_path)
    assert run_command(["report", *arguments]) == 2
    assert message in capsys.readouterr().err and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("matplotlib", "report", "report runs --out a.html"),
        ("optuna", "tune", "tune dqn CartPole-v1"),
        ("ray", "cluster", "tune dqn CartPole-v1 --ray auto"),
        ("jax2onnx", "onnx", "export runs --out a.onnx"),
    ],
)
def test_a_missing_extra_gets_its_command(monkeypatch, capsys, module, extra, command):
    monkeypatch.setitem(sys.modules, module, None)
    assert run_command(command.split()) == 2
    assert f'pip install -e ".[{extra}]"' in capsys.readouterr().err
