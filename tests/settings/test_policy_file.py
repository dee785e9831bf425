"""What a policy file gives away, and what it can make its reader import."""

import shutil
import sys
from pathlib import Path

import pytest
from stored_work import KNOWN, unpacked
from untrained import untrained

import reverie
from reverie.cli.main import run as run_command
from reverie.config.layers import replace
from reverie.settings import policy_code
from reverie.settings.documents import to_toml
from reverie.settings.policy_file import is_policy_of, read_policy
from reverie.settings.stored import read_config
from reverie.storage.archive import Archive, read_archive, write_archive
from reverie.storage.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKS_ITS_IMPORT = "import pathlib\npathlib.Path(__file__).with_suffix('.ran').touch()\n"
SERVICE = """
import gymnasium

def make(password="", render_mode=None):
    return gymnasium.make("CartPole-v1", render_mode=render_mode)
"""
POLE = [0.1, 0.2, 0.0, -0.3]


@pytest.fixture(autouse=True)
def has_trained_nothing(monkeypatch):
    monkeypatch.setattr(policy_code, "_trained", [])
    monkeypatch.setattr(sys, "path", list(sys.path))


def as_another_process():
    policy_code._trained.clear()


@pytest.fixture
def project(tmp_path):
    """A run with a torso and an environment of the user's own."""
    folder = tmp_path / "private-project"
    folder.mkdir()
    shutil.copy(EXAMPLES / "torso.py", folder)
    (folder / "service.py").write_text(SERVICE)
    settings = {
        "net.torso": f"{folder}/torso.py:Residual",
        "env.kwargs": {"password": "hunter2"},
        "eval.variants": {"other": {"password": "hunter3"}},
        "train.init_from": str(folder / "earlier"),
        "log.label": "hunter4",
    }
    untrained(folder / "earlier", "dqn", "CartPole-v1", {})
    untrained(folder / "run", "dqn", f"{folder}/service.py:make", settings)
    return folder


def alone(run, folder):
    folder.mkdir()
    return Path(shutil.copy(RunFolder(run).policy(0, "last"), folder))


def with_whole_settings(file, changes):
    """Rewrites the header as format 1 wrote it, with every setting and full paths."""
    (arrays, header), config = read_archive(file), replace(read_policy(file).config, changes)
    del header["withheld"]
    write_archive(
        file, Archive(arrays, header | {"config": to_toml("dqn", config).replace("format = 2", "format = 1")})
    )


def test_neither_the_policy_nor_its_onnx_file_holds_a_path_or_a_secret(project, tmp_path):
    assert run_command(["export", str(project / "run"), "--out", str(tmp_path / "policy.onnx")]) == 0
    for file in (RunFolder(project / "run").policy(0, "last"), tmp_path / "policy.onnx"):
        secrets = ("hunter", "private-project", "service.py", str(tmp_path), str(EXAMPLES.parent), sys.prefix)
        assert [secret for secret in secrets if secret.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("key", ["agent.kind", "net.torso"])
@pytest.mark.parametrize("name", ["{folder}/planted.py:Anything", "planted:Anything", "reverie.agents.py:Anything"])
def test_code_that_only_the_header_names_is_shown_and_not_run(tmp_path, monkeypatch, capsys, key, name):
    file, name = untrained(tmp_path, "dqn", "CartPole-v1", {}), name.format(folder=tmp_path)
    for stem in ("planted", "reverie.agents"):
        (tmp_path / f"{stem}.py").write_text(MARKS_ITS_IMPORT)
    with_whole_settings(file, {key: name})
    monkeypatch.chdir(tmp_path)
    for run in (tmp_path, file):
        with pytest.raises(reverie.InputError, match=f"{key} = '.*{name}'.*trust_code=True"):
            reverie.load(run)
    assert run_command(["export", str(tmp_path), "--out", "policy.onnx"]) == 2
    assert name in capsys.readouterr().err and not list(tmp_path.glob("*.ran"))


def test_the_environment_of_a_pixel_policy_is_made_only_on_the_callers_word(tmp_path, capsys):
    (tmp_path / "service.py").write_text(SERVICE)
    untrained(tmp_path / "run", "dqn", f"{tmp_path}/service.py:make", {"env.pixels": True, "env.pixel_size": [20, 20]})
    (tmp_path / "service.py").write_text(MARKS_ITS_IMPORT + "raise ValueError('was imported')")
    as_another_process()
    out = ["--out", str(tmp_path / "policy.onnx")]
    assert reverie.load(tmp_path / "run").frame_skip == 1
    assert run_command(["export", str(tmp_path / "run"), *out]) == 2
    assert "service.py:make" in capsys.readouterr().err and not (tmp_path / "service.ran").exists()
    assert run_command(["export", str(alone(tmp_path / "run", tmp_path / "sent")), *out, "--trust-code"]) == 2
    assert "--env" in capsys.readouterr().err
    assert run_command(["export", str(tmp_path / "run"), *out, "--trust-code"]) == 2
    assert "was imported" in capsys.readouterr().err


def test_own_code_needs_no_word_where_it_was_trained_and_one_word_elsewhere(project, tmp_path):
    expected, file = reverie.load(project / "run").values(POLE).tolist(), alone(project / "run", tmp_path / "sent")
    assert reverie.load(file).values(POLE).tolist() == expected
    as_another_process()
    with pytest.raises(reverie.InputError, match=r"private-project.torso\.py:Residual"):
        reverie.load(project / "run")
    assert reverie.load(project / "run", trust_code=True).values(POLE).tolist() == expected


def test_a_lone_file_finds_its_code_where_it_is_told_or_beside_it(project, tmp_path):
    expected, file = reverie.load(project / "run").values(POLE).tolist(), alone(project / "run", tmp_path / "sent")
    as_another_process()
    with pytest.raises(reverie.InputError, match=r"torso\.py:Residual.*code_dir"):
        reverie.load(file, trust_code=True)
    with pytest.raises(reverie.InputError, match="trust_code=True"):
        reverie.load(file, code_dir=project)
    assert reverie.load(file, trust_code=True, code_dir=project).values(POLE).tolist() == expected
    shutil.move(project / "torso.py", file.parent)
    assert reverie.load(file, trust_code=True).values(POLE).tolist() == expected


def test_a_file_of_format_1_loads_its_code_on_the_same_word(project, tmp_path):
    expected = reverie.load(project / "run").values(POLE).tolist()
    with_whole_settings(RunFolder(project / "run").policy(0, "last"), {})
    file = alone(project / "run", tmp_path / "sent")
    as_another_process()
    with pytest.raises(reverie.InputError, match="trust_code=True"):
        reverie.load(file)
    assert reverie.load(file, trust_code=True).values(POLE).tolist() == expected


def test_an_agents_path_stays_in_the_run_folder(tmp_path):
    source = (EXAMPLES / "agent.py").read_text().replace("    rate: float", '    notes: str = ""\n    rate: float')
    (tmp_path / "agent.py").write_text(source)
    kwargs = {"rate": 0.5, "notes": str(tmp_path / "notes")}
    settings = {"agent.kind": f"{tmp_path}/agent.py:Tabular", "agent.kwargs": kwargs}
    file = untrained(tmp_path / "run", "dqn", "FrozenLake-v1", settings)
    assert str(tmp_path).encode() not in file.read_bytes()
    assert read_policy(tmp_path / "run").config.agent.kwargs == kwargs
    with pytest.raises(reverie.InputError, match="Give the run's folder"):
        reverie.load(alone(tmp_path / "run", tmp_path / "sent"))


def test_a_policy_belongs_to_its_own_settings_and_no_others(project):
    folder = RunFolder(project / "run")
    file, config = folder.policy(0, "last"), read_config(folder)[1]
    assert is_policy_of(file, config)
    for change in ({"agent.gamma": 0.5}, {"env.id": "moved.py:make"}):
        assert not is_policy_of(file, replace(config, change))


def test_a_policy_of_format_1_belongs_to_its_unchanged_run(tmp_path):
    unpacked(tmp_path)
    for folder in (RunFolder(tmp_path / name) for name in KNOWN["runs"]):
        assert is_policy_of(folder.policy(0, "last"), read_config(folder)[1])
