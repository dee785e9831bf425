"""Trains with no flags on the tasks of suite_tasks.py, and scores each last policy from random (0) to the best known (1).

A run is a process on one core, and its CPU time includes starting and compiling. Stored runs are not repeated.
"""

import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from measuring import HERE, Row, markdown, note, parser_for, read_rows, run_process, run_reverie, scratch, store_row
from suite_tasks import CASES, SUITE, mean_return, scale_of

import reverie

PEERS = {"sb3-dqn": "DQN", "sb3-ppo": "PPO"}
STEPS, RESAMPLES = 100_000, 5_000


def measure(agent: str, task: str, seed: int, sb3_python: str) -> Row:
    """`agent` is a preset with any flags, or one of PEERS."""
    if agent in PEERS:
        job = {"algorithm": PEERS[agent], "task": task, "seed": seed, "steps": STEPS}
        output = run_process([sb3_python, HERE / "peers" / "sb3_defaults.py", json.dumps(job)]).output
        return {key: json.loads(output.splitlines()[-1])[key] for key in ("return", "cpu_seconds")}
    (preset, *flags), env = agent.split(), f"{HERE / 'suite_tasks.py'}:{task}"
    with scratch() as folder:
        words = ["--steps", STEPS, "--seed", seed, "--out", folder / "run", *flags]
        seconds = run_reverie("train", preset, env, *words, cache=folder).cpu_seconds
        return {"return": mean_return(task, reverie.load(folder / "run")), "cpu_seconds": seconds}


def scores(row: Row) -> list[float]:
    return [(run["return"] - row["random"]) / (row["best"] - row["random"]) for run in row["runs"].values()]


def interquartile_means(rows: list[Row]) -> tuple[float, np.ndarray]:
    """Over all runs; and again for each resample of the seeds within each task."""
    random, each = np.random.default_rng(0), list(map(scores, rows))
    resampled = np.hstack([random.choice(own, (RESAMPLES, len(own))) for own in each])
    return scipy.stats.trim_mean(np.hstack(each), 0.25), scipy.stats.trim_mean(resampled, 0.25, axis=1)


def summary(rows: list[Row]) -> str:
    mean, resampled = interquartile_means(rows)
    return "{:.3f} ({:.3f} to {:.3f})".format(mean, *np.quantile(resampled, [0.025, 0.975]))


def show(rows: dict[str, Row]) -> None:
    agents = [own for own in dict.fromkeys(row["agent"] for row in rows.values())]
    whole = {
        own: [rows[f"{own} {task}"] for task in SUITE]
        for own in agents
        if all(f"{own} {task}" in rows for task in SUITE)
    }
    lines: list[dict[str, Any]] = [
        {
            "agent": agent,
            "interquartile mean": summary(own),
            "on the tasks set aside": summary([row for row in own if SUITE[row["task"]].is_set_aside]),
            "worst task": f"{min(statistics.mean(scores(row)) for row in own):.2f}",
            "CPU s a run": f"{statistics.mean(statistics.mean(run['cpu_seconds'] for run in row['runs'].values()) for row in own):.0f}",
        }
        for agent, own in whole.items()
    ]
    print(markdown(lines))

    def cell(name: str) -> str:
        return ", ".join(f"{score:.2f}" for score in scores(rows[name])) if name in rows else ""

    print(markdown({"task": task} | {agent: cell(f"{agent} {task}") for agent in agents} for task in CASES))


def main() -> None:
    parser = parser_for(__doc__, peers=True)
    parser.add_argument("--agents", nargs="+", default=["auto"], help=f"presets, with any flags; or {', '.join(PEERS)}")
    parser.add_argument("--tasks", nargs="+", default=list(SUITE), choices=CASES)
    parser.add_argument("--seed", type=int, default=700, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    options = parser.parse_args()
    file: Path = options.results / "suite.json"
    for seed in () if options.show else range(options.seed, options.seed + options.seeds):
        for task in options.tasks:
            for agent in options.agents:
                name = f"{agent} {task}"
                if str(seed) in read_rows(file).get(name, {}).get("runs", {}):
                    continue
                run, row = measure(agent, task, seed, options.sb3_python), read_rows(file).get(name)
                row = row or dict(zip(("random", "best"), scale_of(task), strict=True), agent=agent, task=task, runs={})
                store_row(file, name, row | {"runs": row["runs"] | {str(seed): run}})
                note(f"{name}, seed {seed}: {json.dumps(run)}")
    show(read_rows(file))


if __name__ == "__main__":
    main()
