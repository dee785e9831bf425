"""Trains with no flags on the tasks of suite_tasks.py, and scores each policy from random (0) to the best known (1).

A run is a process on one core, and its CPU time includes starting and compiling. Stored runs are not repeated.
"""

import itertools
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from measuring import HERE, Row, markdown, note, parser_for, read_rows, run_process, run_reverie, scratch, store_row
from suite_tasks import CASES, SUITE, mean_return, scale_of

import reverie

PEERS = {"sb3-dqn": "DQN", "sb3-ppo": "PPO"}
STEPS = 100_000  # as the presets have
RESAMPLES = 5_000


class Study(NamedTuple):
    agents: tuple[str, ...]  # each a preset with any flags, or one of PEERS
    tasks: tuple[str, ...]
    seeds: range


ABLATIONS = (
    *("--agent.trace_decay 0", "--agent.trace_decay 0.9", "--agent.trace watkins", "--agent.rewards scale"),
    *("--agent.epsilon_hold 1", "--net.dueling false", "--net.layer_norm false"),
    *("--agent.distribution hl-gauss --agent.atoms 24", "--optimiser.weight_decay 0.1"),
)
QUICK = ("cart_pole", "mountain_car", "frozen_lake", "umbrella", "queue", "insurance")
STUDIES = {
    "suite": Study(("auto",), tuple(SUITE), range(700, 705)),
    "others": Study(("rainbow", "dqn", *PEERS), tuple(SUITE), range(700, 703)),
    "collapse": Study(("auto",), ("cart_pole", "acrobot"), range(710, 720)),
    "landing": Study(("auto --steps 300k",), ("lunar_lander",), range(730, 740)),
    "ablation": Study(("auto", *(f"auto {flags}" for flags in ABLATIONS)), QUICK, range(800, 802)),
    "weak": Study(("dqn --steps 20k --optimiser.learning_rate 0", "dqn --steps 20k"), tuple(SUITE), range(700, 701)),
    "short": Study(("auto --steps 5k", "auto --steps 5k --train.every 4"), QUICK, range(800, 802)),
}


def measure(agent: str, task: str, seed: int, sb3_python: str) -> Row:
    if agent in PEERS:
        job = {"algorithm": PEERS[agent], "task": task, "seed": seed, "steps": STEPS}
        output = run_process([sb3_python, HERE / "peers" / "sb3_defaults.py", json.dumps(job)]).output
        return {key: json.loads(output.splitlines()[-1])[key] for key in ("return", "cpu_seconds")}
    (preset, *flags), env = agent.split(), f"{HERE / 'suite_tasks.py'}:{task}"
    with scratch() as folder:
        words = ["--seed", seed, "--out", folder / "run", *flags]
        seconds = run_reverie("train", preset, env, *words, cache=folder).cpu_seconds
        verdict = json.loads((folder / "run" / "summary.json").read_bytes())["seeds"][0]["verdict"]
        score = mean_return(task, reverie.load(folder / "run"))
    return {"return": score, "cpu_seconds": seconds, "learned": verdict["learned"]}


def scores(row: Row, seeds: range) -> list[float]:
    return [(row["runs"][str(seed)]["return"] - row["random"]) / (row["best"] - row["random"]) for seed in seeds]


def interquartile_mean(each_task: list[list[float]]) -> str:
    """Over all runs. Its 95% interval is from resamples of the seeds within each task."""
    random = np.random.default_rng(0)
    resampled = np.hstack([random.choice(own, (RESAMPLES, len(own))) for own in each_task])
    low, high = np.quantile(scipy.stats.trim_mean(resampled, 0.25, axis=1), [0.025, 0.975])
    return f"{scipy.stats.trim_mean(np.hstack(each_task), 0.25):.3f} ({low:.3f} to {high:.3f})"


def show(study: Study, rows: dict[str, Row]) -> None:
    lines, by_task = [], {task: {"task": task} for task in study.tasks}
    for agent in study.agents:
        own = {task: rows.get(f"{agent} {task}", {"runs": {}}) for task in study.tasks}
        if not all(str(seed) in row["runs"] for row in own.values() for seed in study.seeds):
            continue
        each = {task: scores(row, study.seeds) for task, row in own.items()}
        aside = [each[task] for task in each if CASES[task].is_set_aside]
        seconds = [row["runs"][str(seed)]["cpu_seconds"] for row in own.values() for seed in study.seeds]
        lines.append(
            {
                "agent": agent,
                "interquartile mean": interquartile_mean(list(each.values())),
                "of the tasks set aside": interquartile_mean(aside) if aside else "",
                "mean": f"{np.mean(list(each.values())):.3f}",
                "worst task": f"{min(map(statistics.mean, each.values())):.2f}",
                "CPU s a run": f"{statistics.mean(seconds):.1f}",
            }
        )
        for task, seeds in each.items():
            by_task[task][agent] = ", ".join(f"{score:.2f}" for score in seeds)
    print(markdown(lines), markdown(by_task.values()), sep="\n")


def main() -> None:
    parser = parser_for(__doc__, peers=True)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=STUDIES)
    options = parser.parse_args()
    file: Path = options.results / "suite.json"
    for study in (STUDIES[name] for name in options.studies):
        for seed, task, agent in () if options.show else itertools.product(study.seeds, study.tasks, study.agents):
            name = f"{agent} {task}"
            if str(seed) not in read_rows(file).get(name, {}).get("runs", {}):
                run = measure(agent, task, seed, options.sb3_python)
                row = read_rows(file).get(name) or dict(zip(("random", "best"), scale_of(task), strict=True), runs={})
                store_row(file, name, row | {"runs": row["runs"] | {str(seed): run}})
                note(f"{name}, seed {seed}: {json.dumps(run)}")
        show(study, read_rows(file))


if __name__ == "__main__":
    main()
