"""A sweep, a study and a best.toml keep their meaning, whatever has become of the presets."""

import json
import tomllib
from pathlib import Path

import pytest
from run_folders import contents, summary
from stored_work import KNOWN, unpacked
from sweeps import begin, read_sweep, tune_untrained, write_env, write_sweep

from reverie import InputError, presets
from reverie.agents.config import AgentConfig
from reverie.cli.main import run as run_command
from reverie.config.layers import flat
from reverie.experiments.jobs import checked_config
from reverie.settings.config import RunConfig
from reverie.settings.documents import file_layer
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(tmp_path))
    return tmp_path


def change_presets(monkeypatch):
    """As a later release might: a default, a value that every preset sets, and one for a family."""
    read, later = presets._read, {"agent.target_period": 77, "family": {"vector": {"optimiser.epsilon": 0.123}}}
    monkeypatch.setattr(presets, "_read", lambda name: read(name) | later)
    defaults = vars(AgentConfig()) | {"eval_epsilon": 0.321}
    monkeypatch.setattr(AgentConfig.__init__, "__defaults__", tuple(defaults.values()))
    config = checked_config("dqn", "FrozenLake-v1", [])[1]
    assert (config.agent.target_period, config.optimiser.epsilon, config.agent.eval_epsilon) == (77, 0.123, 0.321)


def still_known(settings):
    return {key: value for key, value in settings.items() if key not in RunConfig.DROPPED}


def settings_in(folder):
    return json.loads(json.dumps(flat(read_config(RunFolder(folder))[1])))


def test_a_half_done_sweep_ends_with_the_settings_that_it_began_with(kept, monkeypatch):
    change_presets(monkeypatch)
    done = contents(next(iter(KNOWN["sweep"])))
    assert run_command(["sweep", "sweep.toml", "--out", "sweep", "--workers", "1"]) == 0
    for folder, settings in KNOWN["sweep"].items():
        assert summary(folder)["status"] == "finished"
        assert still_known(settings).items() <= settings_in(folder).items()
    assert contents(next(iter(KNOWN["sweep"]))) == done
    assert all(job.check_folder() is None and job.ending() for job in read_sweep(Path("sweep.toml"), Path("sweep")))


def test_a_study_goes_on_with_the_settings_that_it_began_with(kept, capsys, monkeypatch):
    change_presets(monkeypatch)
    assert run_command([*KNOWN["tune"], "--trials", "3", "--confirm", "0", "--workers", "1", "--out", "study"]) == 0
    assert "2 are done" in capsys.readouterr().out
    first, last = (settings_in(kept / "study" / "trials" / number) for number in "02")
    assert {key for key in first if first[key] != last[key]} <= {"agent.gamma", "log.label"}


def test_best_toml_gives_the_settings_that_it_gave_when_new(kept, capsys):
    assert run_command(["config", "rainbow", "FrozenLake-v1", "--config", "study/best.toml"]) == 0
    tables = tomllib.loads(capsys.readouterr().out)
    known = still_known(KNOWN["best"])
    assert {key: tables[key.partition(".")[0]][key.partition(".")[2]] for key in known} == known


def test_best_toml_of_format_1_outlasts_a_change_of_presets(kept, monkeypatch):
    change_presets(monkeypatch)
    config = checked_config("rainbow", "FrozenLake-v1", [file_layer(Path("study/best.toml"))])[1]
    assert still_known(KNOWN["best"]).items() <= json.loads(json.dumps(flat(config))).items()


def test_a_new_sweep_outlasts_a_change_of_presets_but_not_an_edit_of_its_own(tmp_path, monkeypatch, capsys):
    def says_so():
        assert run_command(["sweep", str(file), "--out", str(out), "--dry-run"]) == 0
        return "earlier settings of c51, dqn" in capsys.readouterr().out

    file, out = Path(write_sweep(tmp_path, presets=["dqn", "c51"], seeds=2)), tmp_path / "out"
    begin(file, out)
    before = read_sweep(file, out)
    assert not says_so()
    change_presets(monkeypatch)
    assert says_so() and read_sweep(file, out) == before != read_sweep(file, tmp_path / "another")
    write_sweep(tmp_path, {"agent.gamma": 0.5})
    with pytest.raises(InputError, match=r"agent\.gamma = .*, and it is now 0\.5"):
        read_sweep(file, out)[0].check_folder()


def test_a_new_study_and_its_best_toml_outlast_a_change_of_presets(tmp_path, monkeypatch, capsys):
    def best(trials):
        file = tune_untrained(tmp_path, monkeypatch, "agent.n_step = [2]", lambda _: 1, trials=trials).file
        return checked_config("dqn", write_env(tmp_path), [file_layer(file)])[1]

    before = best(1)
    change_presets(monkeypatch)
    assert best(2) == before and not (tmp_path / "out" / "best-1.toml").exists()
    assert capsys.readouterr().out.count("earlier settings of dqn") == 1
