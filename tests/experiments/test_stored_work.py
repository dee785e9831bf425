"""A sweep, a study and a best.toml of format 1 keep their meaning, whatever has become of the presets."""

import json
import tomllib

import pytest
from run_folders import contents, summary
from stored_work import KNOWN, unpacked

from reverie.cli.main import run as run_command
from reverie.config.layers import flat
from reverie.training.folder import RunFolder


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(tmp_path))
    return tmp_path


def settings_in(folder):
    return json.loads(json.dumps(flat(RunFolder(folder).read_config()[1])))


def test_a_half_done_sweep_ends_with_the_settings_that_it_began_with(kept):
    done = contents(next(iter(KNOWN["sweep"])))
    assert run_command(["sweep", "sweep.toml", "--out", "sweep", "--workers", "1"]) == 0
    for folder, settings in KNOWN["sweep"].items():
        assert summary(folder)["status"] == "finished" and settings.items() <= settings_in(folder).items()
    assert contents(next(iter(KNOWN["sweep"]))) == done


def test_a_study_goes_on_with_the_settings_that_it_began_with(kept, capsys):
    assert run_command([*KNOWN["tune"], "--trials", "3", "--confirm", "0", "--workers", "1", "--out", "study"]) == 0
    assert "2 are done" in capsys.readouterr().out
    first, last = (settings_in(kept / "study" / "trials" / number) for number in "02")
    assert {key for key in first if first[key] != last[key]} <= {"agent.gamma", "log.label"}


def test_best_toml_gives_the_settings_that_it_gave_when_new(kept, capsys):
    assert run_command(["config", "rainbow", "FrozenLake-v1", "--config", "study/best.toml"]) == 0
    tables = tomllib.loads(capsys.readouterr().out)
    assert {key: tables[key.partition(".")[0]][key.partition(".")[2]] for key in KNOWN["best"]} == KNOWN["best"]
