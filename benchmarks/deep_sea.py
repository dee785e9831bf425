"""Counts the episodes that presets need to solve deep seas of several sizes, by bsuite's rule.

A size is solved once fewer than 90% of all episodes so far have missed the treasure, if that is within 10,000
episodes and before episode 2^size + 100.
"""

import csv
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import Row, bootstrapped, markdown, note, parser_for, read_rows, scratch, store_row

import reverie

EPISODES, MISSED_SHARE = 10_000, 0.9
SEEDS = {
    "bootstrapped": {10: 5, 20: 5, 30: 5, 40: 5, 50: 3},
    "dqn": {10: 5, 20: 5, 30: 5},
    "bebu": {20: 10},
    "ob2i": {20: 10},
}


def solved_at(returns: list[float], size: int) -> int | None:
    misses = itertools.accumulate(total < 0.5 for total in returns[: min(EPISODES, 2**size + 99)])
    return next((episode for episode, missed in enumerate(misses, 1) if missed / episode < MISSED_SHARE), None)


def measure(preset: str, size: int, seed: int, out: Path) -> Row:
    def solved() -> int | None:
        with (out / "episodes.csv").open(encoding="utf-8", newline="") as lines:
            return solved_at([float(row["return"]) for row in csv.DictReader(lines)], size)

    began, overrides = time.process_time(), {"env.kwargs": {"size": size}, "eval.episodes": 0, "log.every": 100 * size}
    steps, callbacks = size * min(EPISODES, 2**size + 99), [lambda _: solved() is not None]
    run = reverie.train(preset, "DeepSea-v0", steps=steps, seed=seed, out=out, overrides=overrides, callbacks=callbacks)
    times = {"wall_seconds": round(run.wall_seconds, 1), "cpu_seconds": round(time.process_time() - began, 1)}
    return {"preset": preset, "size": size, "seed": seed, "episodes": solved(), **times}


def mean_episodes(seeds: list[Row]) -> str:
    """With its 95% bootstrap interval. An unsolved seed counts as the limit."""
    counts = [row["episodes"] or min(EPISODES, 2 ** row["size"] + 99) for row in seeds]
    return "{:,.0f} ({:,.0f}–{:,.0f})".format(*bootstrapped(counts, np.mean))


def lines(rows: list[Row]) -> Iterator[Row]:
    for (preset, size), group in itertools.groupby(rows, lambda row: (row["preset"], row["size"])):
        seeds = list(group)
        yield {
            "preset": preset,
            "size": size,
            "solved": f"{sum(row['episodes'] is not None for row in seeds)} of {len(seeds)}",
            "episodes, each seed": ", ".join(str(row["episodes"] or "unsolved") for row in seeds),
            "mean": mean_episodes(seeds),
            "median CPU s": f"{statistics.median(row['cpu_seconds'] for row in seeds):.0f}",
        }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=list(SEEDS), choices=SEEDS)
    parser.add_argument("--sizes", nargs="+", type=int, help="only these")
    parser.add_argument("--seed", type=int, default=900, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many, instead of each size's own number")
    options = parser.parse_args()
    file = options.results / "deep_sea.json"
    for preset in () if options.show else options.presets:
        for size in options.sizes or SEEDS[preset]:
            for seed in range(options.seed, options.seed + (options.seeds or SEEDS[preset].get(size, 1))):
                with scratch() as folder:
                    row = measure(preset, size, seed, folder / "run")
                store_row(file, f"{preset} {size:03} {seed}", row)
                note(f"{preset}, size {size}, seed {seed}: {row['episodes'] or 'unsolved'}")
    print(markdown(lines(list(read_rows(file).values()))))


if __name__ == "__main__":
    main()
