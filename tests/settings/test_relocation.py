"""A run follows the code that was copied or moved with it, and notices when that code is edited."""

import json
import shutil
import warnings
from pathlib import Path

import drifting_env
import pytest
from run_folders import summary, train_tiny

import reverie
from reverie import ReverieWarning
from reverie.config.layers import pin_schedules, replace
from reverie.settings.config import RunConfig
from reverie.settings.provenance import code_digests
from reverie.settings.stored import read_config, write_config
from reverie.storage.folder import RunFolder


def settings(project, by_module=False):
    env = {"env.id": "tasks.maze:Maze", "env.search_path": str(project)}
    return (env if by_module else {"env.id": f"{project}/tasks/maze.py:Maze"}) | {
        "agent.kind": f"{project}/agent.py:Mine",
        "net.torso": f"{project}/torso.py:Mine",
        "train.init_from": f"{project}/runs/base",
    }


def config_of(project, by_module):
    return pin_schedules(replace(RunConfig(), settings(project, by_module)), 1000)


def write_code(project, text="x = 1"):
    for name in ("tasks/maze.py", "agent.py", "torso.py", "runs/base/policies/file"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def make_project(project, has_origin=True, by_module=False):
    write_code(project)
    folder, config = RunFolder(project / "runs" / "first"), config_of(project, by_module)
    folder.path.mkdir()
    write_config(folder, "dqn", config)
    folder.summary.write_text(json.dumps({"code": code_digests(config)}))
    if not has_origin:
        (folder.path / ".origin").unlink()
    return project


def assert_uses(run, project, by_module=False):
    assert read_config(RunFolder(run))[1] == config_of(project, by_module)


@pytest.mark.parametrize("by_module", [False, True])
@pytest.mark.parametrize("has_origin", [True, False], ids=["format 2", "format 1"])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_that_is_copied_or_moved_uses_its_own_files(tmp_path, carry, has_origin, by_module):
    new = tmp_path / "elsewhere" / "B"
    carry(make_project(tmp_path / "A", has_origin, by_module), new)
    write_code(new, "x = 2")
    assert_uses(new / "runs" / "first", new, by_module)


@pytest.mark.parametrize("by_module", [False, True])
@pytest.mark.parametrize("has_origin", [True, False], ids=["format 2", "format 1"])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_run_that_goes_alone_uses_the_original_files(tmp_path, carry, has_origin, by_module):
    old = make_project(tmp_path / "A", has_origin, by_module)
    assert_uses(carry(old / "runs" / "first", tmp_path / "B" / "runs" / "first"), old, by_module)


def test_a_run_that_is_moved_beside_namesakes_of_its_files_does_not_take_them(tmp_path):
    old = make_project(tmp_path / "A")
    write_code(tmp_path / "B", "x = 2")
    with pytest.warns(ReverieWarning, match="still uses .*A/tasks/maze.py"):
        assert_uses(shutil.move(old / "runs" / "first", tmp_path / "B" / "runs" / "first"), old)


def test_a_project_that_is_moved_aside_does_not_take_the_files_of_its_successor(tmp_path):
    new = make_project(tmp_path / "A").rename(tmp_path / "B")
    write_code(tmp_path / "A", "x = 2")
    assert_uses(new / "runs" / "first", new)


def test_a_resume_tells_of_an_edit_and_the_summary_keeps_it(tmp_path):
    (tmp_path / "A").mkdir()
    file = Path(shutil.copy(drifting_env.__file__, tmp_path / "A" / "task.py"))
    first = summary(train_tiny(tmp_path / "A" / "run", env=f"{file}:Drift", steps=100))
    assert first["code"] and "code_edited" not in first
    project = shutil.copytree(tmp_path / "A", tmp_path / "B")
    (project / "task.py").write_text(file.read_text().replace("1 + 0.1 *", "2 + 0.1 *"))

    with pytest.warns(ReverieWarning, match="env.id names was edited after step 100"):
        second = summary(reverie.resume(project / "run", steps=200))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*was edited")
        third = summary(reverie.resume(project / "run", steps=300))

    assert first["code"] != second["code"] == third["code"]
    assert second["code_edited"] is third["code_edited"] is True
    assert str(project / "task.py") in (project / "run" / "config.toml").read_text()
