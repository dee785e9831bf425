"""Short training runs whose settings do not depend on how the presets are tuned."""

import csv
from pathlib import Path

import reverie

SETTINGS = {
    "agent.gamma": 0.9,
    "agent.n_step": 1,
    "agent.target_period": 50,
    "agent.target_rate": None,
    "env.num_envs": 1,
    "eval.episodes": 0,
    "net.hidden": [16],
    "optimiser.learning_rate": 3e-3,
    "replay.capacity": 2000,
    "train.batch_size": 16,
    "train.burst": 1,
    "train.every": 2,
    "train.warmup": 100,
}


def train_briefly(env, out, settings=None, *, preset="dqn", steps=300, **arguments):
    return reverie.train(preset, env, steps=steps, out=out, overrides=SETTINGS | (settings or {}), **arguments)


def episodes(run, seed=None):
    with (Path(run) / "episodes.csv").open(newline="") as file:
        rows = [{name: float(value or "nan") for name, value in row.items()} for row in csv.DictReader(file)]
    return [row for row in rows if seed in (None, row["seed"])]
