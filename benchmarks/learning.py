"""Trains presets with no flags on the classic tasks, and evaluates each last policy in Gymnasium's own environment."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

from measuring import Row, markdown, note, parser_for, read_rows, run_reverie, scratch, store_row

EPISODES = 100


class Budget(NamedTuple):
    steps: int
    seeds: int
    presets: tuple[str, ...]


BUDGETS = {
    "CartPole-v1": Budget(100_000, 10, ("dqn", "rainbow", "c51", "qr-dqn", "iqn", "m-dqn", "m-iqn", "muesli")),
    "Acrobot-v1": Budget(100_000, 10, ("dqn", "rainbow", "m-iqn")),
    "MountainCar-v0": Budget(200_000, 10, ("dqn", "rainbow")),
    "LunarLander-v3": Budget(300_000, 5, ("rainbow", "m-iqn")),
}
OWN_STEPS = {("muesli", "CartPole-v1"): 200_000}


def measure(preset: str, env: str, steps: int, seeds: range, runs: Path | None) -> Row:
    """The time is that of training all the seeds, without the evaluation that follows."""
    with scratch(runs) as folder:
        out = folder / f"{preset}-{env}"
        flags = ["--steps", steps, "--seed", seeds.start, "--seeds", len(seeds), "--out", out]
        training = run_reverie("train", preset, env, *flags)
        evaluation = json.loads(run_reverie("eval", out, "--episodes", EPISODES, "--json").output)
    scores = {entry["seed"]: entry["mean_return"] for entry in evaluation["seeds"]}
    return {
        "env": env,
        "preset": preset,
        "steps": steps,
        "episodes": EPISODES,
        "scores": scores,
        "median": statistics.median(scores.values()),
        "cpu_seconds": round(training.cpu_seconds, 1),
    }


def line(row: Row) -> Row:
    return {
        "environment": row["env"],
        "preset": row["preset"],
        "steps": f"{row['steps']:,}",
        "median": f"{row['median']:.1f}",
        "each seed": ", ".join(f"{score:.0f}" for score in row["scores"].values()),
        "CPU s": f"{row['cpu_seconds']:.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", choices=BUDGETS["CartPole-v1"].presets, help="only these presets' rows")
    parser.add_argument("--envs", nargs="+", default=list(BUDGETS), choices=BUDGETS)
    parser.add_argument("--steps", type=int, help="instead of each environment's own number")
    parser.add_argument("--seed", type=int, default=920, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many, instead of each environment's own number")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    options = parser.parse_args()
    file = options.results / "learning.json"
    for env in () if options.show else options.envs:
        budget = BUDGETS[env]
        seeds = range(options.seed, options.seed + (options.seeds or budget.seeds))
        for preset in budget.presets:
            if preset in (options.presets or budget.presets):
                steps = options.steps or OWN_STEPS.get((preset, env), budget.steps)
                row = measure(preset, env, steps, seeds, options.runs)
                store_row(file, f"{env} {preset}", row)
                note(f"{env} {preset}: {row['median']:.1f}")
    print(markdown(map(line, read_rows(file).values())))


if __name__ == "__main__":
    main()
