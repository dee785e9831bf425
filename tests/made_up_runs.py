"""Writes run folders with given scores, in the documented format, without training."""

import json
from pathlib import Path

import tomli_w

STEPS = 1000


def write_run(
    folder, score, seed=0, preset="dqn", env="CartPole-v1", status="finished", episodes=10, summary=(), **sections
):
    """Training returns rise evenly to `score`, over 20 seconds."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    sections = {
        "train": {"steps": STEPS, "seed": seed},
        "env": {"id": env, "kwargs": sections.pop("kwargs", {})},
    } | sections
    (folder / "config.toml").write_text(tomli_w.dumps({"format": 1, "preset": preset, **sections}), encoding="utf-8")
    ends = [STEPS * count // episodes for count in range(1, episodes + 1)]
    lines = "".join(f"{seed},{end},{score * end / STEPS},{STEPS // episodes}\n" for end in ends)
    (folder / "episodes.csv").write_text(f"seed,step,return,length\n{lines}")
    evals = f"{seed},500,15,{score / 2},0,5\n{seed},{STEPS},20,{score},0,5\n"
    (folder / "evals.csv").write_text(f"seed,step,seconds,mean_return,std_return,episodes\n{evals}")
    seeds = [{"seed": seed, "eval_return": score}]
    written = {
        "format": 1,
        "status": status,
        "steps": STEPS,
        "wall_seconds": 20,
        "training_seconds": 10,
        "seeds": seeds,
    }
    (folder / "summary.json").write_text(json.dumps(written | dict(summary)))
