import sys
from pathlib import Path

import pytest

from reverie import InputError, plugins


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_is_run_once_and_again_after_an_edit():
    Path("plug.py").write_text("def answer(): return 1")
    first = plugins.load("plug.py:answer")
    assert plugins.load("plug.py:answer") is first
    Path("plug.py").write_text("def answer(): return 2")
    assert (first(), plugins.load("plug.py:answer")()) == (1, 2)


def test_a_file_may_have_any_path_import_its_neighbours_and_define_dataclasses():
    folder = Path("mes tâches: 1")
    folder.mkdir()
    (folder / "plugin_neighbour.py").write_text("SIZE = 4")
    code = "import dataclasses, plugin_neighbour\n@dataclasses.dataclass\nclass A:\n size: 'int'=plugin_neighbour.SIZE"
    (folder / "my-file.py").write_text(code, encoding="utf-8-sig")
    assert plugins.load(f"{folder}/my-file.py:A")().size == 4


def test_only_a_file_is_anchored(tmp_path):
    assert plugins.anchored("sub/plug.py:make") == f"{tmp_path.resolve()}/sub/plug.py:make"
    assert plugins.anchored("package.module:make") == "package.module:make"


@pytest.mark.parametrize(
    ("code", "reference", "message"),
    [
        ("", "plug", "names no Python object"),
        ("", "absent.py:make", r"no file absent\.py"),
        ("", "no_such_module_here:make", "PYTHONPATH"),
        ("def make(): ...", "plug.py:Make", "Did you mean 'make'"),
        ("def make(:", "plug.py:make", "SyntaxError"),
        ("raise SystemExit(0)", "plug.py:make", "exits when imported"),
    ],
)
def test_a_wrong_reference_is_explained_every_time(code, reference, message):
    Path("plug.py").write_text(code)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            plugins.load(reference)


def test_loading_a_built_in_agent_leaves_the_working_directory_off_the_path(tmp_path):
    plugins.load("reverie.errors:InputError")
    assert str(tmp_path.resolve()) not in sys.path
