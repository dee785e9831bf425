"""A sweep file on an environment that can be made to fail, and ways to wait for what other processes do."""

import json
import time

import tomli_w
from run_folders import TINY

from reverie.config.layers import Layer
from reverie.experiments import sweeping, tuning
from reverie.experiments.sweep_file import jobs_of, read_description
from reverie.experiments.sweep_record import SweepRecord
from reverie.settings.provenance import code_digests

ENV = '''
import os, pathlib, signal, time
import gymnasium
from stakes import STAKES

class Bandit(gymnasium.Env):
    """Action 1 pays. In step 150 it suffers `fate`, or waits while the file `gate` exists."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, fate="", gate=""):
        self.fate, self.gate, self.steps = fate, pathlib.Path(gate), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(2)), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 150 and self.fate == "error":
            raise OSError("the rig is on fire")
        if self.steps == 150 and self.fate == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while self.steps == 150 and self.gate.is_file():
            self.gate.with_name(f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)
        return 0, STAKES * action, True, False, {}
'''
SETTINGS = TINY | {"eval.episodes": 2, "agent.epsilon": 0.5, "optimiser.learning_rate": 0.01}


def write_env(folder):
    folder.mkdir(exist_ok=True)
    (folder / "bandit.py").write_text(ENV)
    (folder / "stakes.py").write_text("STAKES = 3.0\n")
    return f"{folder}/bandit.py:Bandit"


def write_sweep(folder, settings=None, **document):
    write_env(folder)
    plain = {"presets": ["dqn"], "envs": ["bandit.py:Bandit"], "steps": 400, "settings": SETTINGS | (settings or {})}
    (folder / "sweep.toml").write_text(tomli_w.dumps(plain | document))
    return str(folder / "sweep.toml")


def read_sweep(file, *arguments, **named):
    return jobs_of(read_description(file), *arguments, **named)


def run_sweep(file, out, workers=None, address=None):
    return sweeping.sweep(read_description(file), out, workers, address, print)


def begin(file, out):
    """Leaves what a sweep does when it is stopped early in its first run, without training. Returns that job."""
    record = SweepRecord(out)
    job = read_sweep(file, out, record=record)[0]
    summary = {"status": "interrupted", "steps": 100, "code": code_digests(job.config)}
    (job.prepare() / "summary.json").write_text(json.dumps(summary))
    record.save()
    return job


def tune_untrained(folder, monkeypatch, space, score, settings=None, **request):
    """Tunes in this process, with `score(parameters)` in the place of training."""
    monkeypatch.setattr(tuning.Study, "_train", lambda _, record, trial, parameters: score(parameters))
    monkeypatch.setattr(tuning, "in_workers", lambda run, turns, _: ((turn, run(turn)) for turn in turns))
    env = f"{folder}/bandit.py:Bandit" if (folder / "bandit.py").exists() else write_env(folder)
    (folder / "space.toml").write_text(space)
    request = {"out": folder / "out", "confirming_seeds": 0, "space": folder / "space.toml"} | request
    layers = [Layer("test", TINY | {"eval.episodes": 2, "train.steps": 400} | (settings or {}))]
    return tuning.tune("dqn", env, layers, (), tuning.Request(**request), print)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    return found
