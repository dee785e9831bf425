"""Makes tiny runs, and reads their folders without the code that wrote them."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import reverie
from reverie.errors import Interrupted

DRIFT = "drifting_env:Drift"
TINY = {
    "net.hidden": [16],
    "agent.atoms": 11,
    "agent.target_period": 40,
    "replay.capacity": 128,
    "env.num_envs": 1,
    "train.batch_size": 8,
    "train.every": 4,
    "train.burst": 1,
    "train.warmup": 40,
    "eval.episodes": 0,
    "checkpoint.seconds": 3600,
    "log.every": 100,
}


def train_tiny(out, settings=None, preset="dqn", env=DRIFT, steps=400, **arguments):
    return reverie.train(preset, env, steps=steps, out=out, overrides=TINY | (settings or {}), **arguments)


def as_flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", *map(str, np.ravel(value)))]


def interrupt(start, step):
    """Calls `start(callbacks=...)`, and presses Ctrl-C at `step`."""
    with pytest.raises(Interrupted, match=f"step {step:,}, and saved"):
        start(callbacks=[lambda now: signal.raise_signal(signal.SIGINT) if now.step == step else None])


def checkpoints(folder):
    return sorted(Path(folder).glob("checkpoints/step-*.safetensors"))


def saved_step(folder):
    return int(checkpoints(folder)[-1].stem.removeprefix("step-"))


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def rows(folder, name):
    with (Path(folder) / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """The bytes of every file but the lock, which holds nothing."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def bits(path):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in load_file(path).items()}


def assert_same_run(folder, reference):
    folder, reference = Path(folder), Path(reference)
    assert saved_step(folder) == saved_step(reference)
    ours, theirs = bits(checkpoints(folder)[-1]), bits(checkpoints(reference)[-1])
    assert [name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)] == []
    assert (folder / "episodes.csv").read_bytes() == (reference / "episodes.csv").read_bytes()
    untimed = [[row | {"seconds": ""} for row in rows(one, "evals.csv")] for one in (folder, reference)]
    assert untimed[0] == untimed[1]
    for policy in reference.glob("policies/*"):
        assert bits(folder / "policies" / policy.name) == bits(policy)
