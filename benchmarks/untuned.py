"""Trains presets with no flags on the tasks of tasks.py, and scores each last policy as a fraction of the optimum."""

import statistics
from pathlib import Path

from measuring import HERE, Row, markdown, note, parser_for, read_rows, run_reverie, scratch, store_row
from tasks import TASKS, score

import reverie

PRESETS = ("dqn", "rainbow", "m-iqn")


def measure(preset: str, task: str, steps: int, seeds: range, runs: Path | None) -> Row:
    with scratch(runs) as folder:
        out, env = folder / f"{preset}-{task}", f"{HERE / 'tasks.py'}:{task}"
        flags = ["--steps", steps, "--seed", seeds.start, "--seeds", len(seeds), "--out", out]
        training = run_reverie("train", preset, env, *flags)
        fractions = {seed: score(TASKS[task], reverie.load(out, seed)) for seed in seeds}
    return {
        "task": task,
        "preset": preset,
        "steps": steps,
        "fractions": fractions,
        "median": statistics.median(fractions.values()),
        "cpu_seconds": round(training.cpu_seconds, 1),
    }


def line(row: Row) -> Row:
    return {
        "task": row["task"],
        "preset": row["preset"],
        "steps": f"{row['steps']:,}",
        "median": f"{row['median']:.3f}",
        "each seed": ", ".join(f"{fraction:.3f}" for fraction in row["fractions"].values()),
        "CPU s": f"{row['cpu_seconds']:.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--envs", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=200, help="the first seed")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    options = parser.parse_args()
    file, seeds = options.results / "untuned.json", range(options.seed, options.seed + options.seeds)
    for task in () if options.show else options.envs:
        for preset in options.presets:
            row = measure(preset, task, options.steps, seeds, options.runs)
            store_row(file, f"{task} {preset}", row)
            note(f"{task} {preset}: {row['median']:.3f}")
    print(markdown(map(line, read_rows(file).values())))


if __name__ == "__main__":
    main()
