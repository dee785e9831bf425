"""The docs' examples run, and their links and settings exist."""

import functools
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import reverie
from reverie.cli.main import run as run_command
from reverie.config.layers import settings_of
from reverie.settings.config import RunConfig

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FEW_STEPS = 1200  # beyond the warm-up of 1,000
COMMAND = re.compile(r"reverie (train|resume|eval|watch|report|export) ")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


def commands(name):
    text = PAGES[name].read_text().replace("\\\n", " ")
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if COMMAND.match(line)]


def without(flag, words):
    return words[: words.index(flag)] + words[words.index(flag) + 2 :] if flag in words else words


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "words",
    [words for name in PAGES for words in commands(name) if words[0] == "train" and "--config" not in words],
    ids=" ".join,
)
def test_each_training_command_is_accepted_without_a_warning(words, in_a_clone, capsys):
    assert run_command(["config", *without("--ray", without("--out", words[1:]))]) == 0
    assert not re.search(r"^Warning", capsys.readouterr().err, re.MULTILINE)


def test_the_readme_s_commands_run_in_turn_with_fewer_steps(in_a_clone, capsys):
    for words in (words for words in commands("README.md") if "fast-rainbow" not in words):
        steps = {"train": FEW_STEPS, "resume": FEW_STEPS + 200}.get(words[0])
        words = [*without("--seeds", without("--steps", words)), "--steps", str(steps)] if steps else words
        assert run_command(words) == 0, words
        if steps:
            assert re.search(rf"^step {steps:,}/.* loss ", capsys.readouterr().out, re.MULTILINE), "no update was made"
    assert all(Path(name).stat().st_size for name in ("cartpole.gif", "report.html", "policy.onnx"))
    names = {}
    exec("\n".join(blocks("export.md", "python")), names)
    assert names["actions"].tolist() == [reverie.load("runs/first")([0.0, 0.1, 0.0, -0.1])]


def test_the_smallest_environment_is_learned(in_a_clone):
    Path("corridor.py").write_text(blocks("environments.md", "python")[0])
    [command] = re.findall(r"`reverie (train dqn corridor.*?)`", PAGES["environments.md"].read_text())
    assert run_command([*command.split(), "--out", "run"]) == 0
    policy = reverie.load("run")
    assert [policy(cell) for cell in range(5)] == [1] * 5


def test_the_sweep_file_is_accepted_as_written(in_a_clone):
    Path("compare.toml").write_text(blocks("experiments.md", "toml")[0])
    assert run_command(["sweep", "compare.toml", "--dry-run"]) == 0


@pytest.mark.parametrize("name", ["README.md", "extending.md", "python.md", "stable-baselines3.md"])
def test_the_python_examples_run_with_fewer_steps(name, in_a_clone, monkeypatch):
    def briefly(train, *arguments, callbacks=(), **keywords):
        seen = []
        runs.append(train(*arguments, callbacks=[*callbacks, seen.append], **keywords | {"steps": FEW_STEPS}))
        assert seen[-1].metrics.get("gradient_norm", 0) > 0, "no update was made"
        return runs[-1]

    names, runs = {}, []
    monkeypatch.setattr(reverie, "train", functools.partial(briefly, reverie.train))
    exec("\n".join(blocks(name, "python")), names)
    assert runs and names["action"] in (0, 1)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


@pytest.mark.parametrize("name", PAGES)
def test_the_settings_that_a_page_names_exist(name):
    known = settings_of(RunConfig)
    sections = "|".join({key.partition(".")[0] for key in known})
    named = re.findall(rf"(?:`|--)((?:{sections})\.[\w-]+)[` ]", PAGES[name].read_text())
    assert {key.replace("-", "_") for key in named if not key.endswith((".py", ".safetensors"))} <= set(known)


def test_the_learner_s_example_learns_and_opens_again(in_a_clone, capsys):
    exec(blocks("live.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("step 3,000/3,000")
    assert reverie.load("runs/live").values([0.0] * 4).min() > 1  # untrained, they are near 0
