"""Trains presets with no flags on Atari and MinAtar games. Each run stores a row, so several can go at once."""

import argparse
import csv
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measuring import Row, markdown, note, parser_for, read_rows, scratch, store_row

import reverie
from reverie.envs.hosted.atari_scores import human_normalised

CURVE_POINTS = 40
ENDLESS = 2_000_000_000
# DQN's training return at 1M steps, read off the curves of github.com/kenjyoung/MinAtar.
MINATAR_DQN = {"Asterix": 7, "Breakout": 9, "Freeway": 48, "Seaquest": 1, "SpaceInvaders": 33}


class Study(NamedTuple):
    presets: tuple[str, ...]
    envs: tuple[str, ...]
    seeds: int
    cpu_minutes: float | None = None  # instead of the preset's number of steps


STUDIES = {
    "pong": Study(("fast-rainbow",), ("PongNoFrameskip-v4",), 2),
    "sticky": Study(("fast-rainbow",), ("ALE/Pong-v5",), 2),
    "others": Study(("fast-rainbow",), ("BoxingNoFrameskip-v4", "BreakoutNoFrameskip-v4"), 1, cpu_minutes=30),
    "100k": Study(("der",), ("FreewayNoFrameskip-v4",), 2),
    "minatar": Study(("dqn", "rainbow", "m-iqn"), tuple(f"MinAtar/{game}-v1" for game in MINATAR_DQN), 3),
    "pqn": Study(("pqn",), tuple(f"MinAtar/{game}-v1" for game in MINATAR_DQN), 3),
    "breakout": Study(("ob2i", "muesli"), ("MinAtar/Breakout-v1",), 1),
}


def measure(preset: str, env: str, seed: int, cpu_minutes: float | None, folder: Path) -> Row:
    """Continues the run in `folder` if there is one. Times include compiling and evaluating."""
    out = folder / f"{preset}-{env.replace('/', '-')}-{seed}"
    clock_file = out.with_name(f"{out.name}-cpu.json")
    clock = dict(json.loads(clock_file.read_text())) if clock_file.exists() else {}  # CPU seconds at each step
    began = time.process_time() - max(clock.values(), default=0)

    def is_out_of_time(progress: reverie.Progress) -> bool:
        clock[progress.step] = time.process_time() - began
        return cpu_minutes is not None and clock[progress.step] >= 60 * cpu_minutes

    steps = ENDLESS if cpu_minutes else None
    try:
        if out.exists():
            run = reverie.resume(out, steps=steps, callbacks=[is_out_of_time])
        else:
            run = reverie.train(preset, env, steps=steps, seed=seed, out=out, callbacks=[is_out_of_time])
        clock[run.steps] = time.process_time() - began
    finally:
        clock_file.write_text(json.dumps(list(clock.items())))
    episodes, evals = read_table(out / "episodes.csv"), read_table(out / "evals.csv")
    return {
        "env": env,
        "preset": preset,
        "seed": seed,
        "steps": run.steps,
        "score": run.eval_returns[seed],
        "episodes": int(evals[-1]["episodes"]),
        "training_return": statistics.fmean(row["return"] for row in episodes[-100:]),
        "wall_seconds": round(run.wall_seconds, 1),
        "cpu_seconds": round(clock[run.steps], 1),
        # One line each, or the file would run to thousands.
        "evals": json.dumps([[row["step"], round(clock[row["step"]]), row["mean_return"]] for row in evals]),
        "curve": json.dumps(list(curve(episodes, run.steps))),
    }


def curve(episodes: list[Row], steps: int) -> Iterator[tuple[int, float]]:
    """The mean return of the episodes that end in each slice of the run, at the slice's end."""
    for index, group in itertools.groupby(episodes, lambda row: -(-row["step"] * CURVE_POINTS // steps)):
        yield int(index * steps / CURVE_POINTS), round(statistics.fmean(row["return"] for row in group), 2)


def atari_lines(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        if not row["env"].startswith("MinAtar/"):
            yield {
                "game": row["env"].removesuffix("NoFrameskip-v4"),
                "preset": row["preset"],
                "seed": row["seed"],
                "steps": f"{row['steps']:,}",
                "score": f"{row['score']:.1f}",
                "games": row["episodes"],
                "human-normalised": f"{human_normalised(row['env'], row['score']):.0%}",
                "CPU min": f"{row['cpu_seconds'] / 60:.1f}",
                "wall min": f"{row['wall_seconds'] / 60:.1f}",
            }


def minatar_lines(rows: list[Row]) -> Iterator[Row]:
    stored = {row["preset"] for row in rows if row["env"].startswith("MinAtar/")}
    presets = [preset for study in ("minatar", "pqn") for preset in STUDIES[study].presets if preset in stored]
    for game, published in MINATAR_DQN.items():
        own = [row for row in rows if row["env"] == f"MinAtar/{game}-v1"]
        runs = {preset: [row for row in own if row["preset"] == preset] for preset in presets}
        if not any(runs.values()):
            continue
        line: Row = {"game": game, "published DQN": f"≈ {published}"}
        for preset, seeds in runs.items():
            each = ", ".join(format(row["score"], ".1f") for row in seeds)
            line[preset] = f"{_mean(seeds, 'score')} ({each})" if seeds else ""
        yield line | {
            "in training": " / ".join(_mean(seeds, "training_return") for seeds in runs.values()),
            "CPU min a seed": " / ".join(_mean(seeds, "cpu_seconds", unit=60) for seeds in runs.values()),
        }


def wanted(options: argparse.Namespace) -> Iterator[tuple[str, str, int, float | None]]:
    for study in (STUDIES[name] for name in options.studies):
        seeds = range(options.seed, options.seed + (options.seeds or study.seeds))
        for preset, env, seed in itertools.product(study.presets, study.envs, seeds):
            if preset in (options.presets or study.presets) and any(game in env for game in options.games):
                yield preset, env, seed, study.cpu_minutes


def _mean(rows: list[Row], column: str, unit: int = 1) -> str:
    return f"{statistics.fmean(row[column] for row in rows) / unit:.1f}" if rows else "none"


def read_table(file: Path) -> list[Row]:
    with file.open(encoding="utf-8", newline="") as lines:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(lines)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=STUDIES)
    parser.add_argument("--presets", nargs="+", help="only these presets' runs")
    parser.add_argument("--games", nargs="+", default=[""], help="only these games' runs, such as Boxing")
    parser.add_argument("--seed", type=int, default=900, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many, instead of each study's own number")
    parser.add_argument(
        "--runs", type=Path, metavar="DIR", help="keep the run folders here, and continue any that were stopped"
    )
    options = parser.parse_args()
    file = options.results / "games.json"
    for preset, env, seed, cpu_minutes in () if options.show else wanted(options):
        with scratch() as temporary:
            row = measure(preset, env, seed, cpu_minutes, options.runs or temporary)
        store_row(file, f"{env} {preset} {seed}", row)
        note(f"{env} {preset}, seed {seed}: {row['score']:.1f}")
    rows = list(read_rows(file).values())
    print(markdown(atari_lines(rows)), markdown(minatar_lines(rows)), sep="\n")


if __name__ == "__main__":
    main()
