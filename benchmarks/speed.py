"""Times DQN beside Stable-Baselines3, SBX and rejax on equal workloads, and times two commands.

Every measurement is a process of its own with an empty compilation cache. They run one after another, repeats are
interleaved, and the tables give medians. Each worker in peers/ says where its library departs from the workload.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from measuring import PEERS, Row, markdown, note, parser_for, read_rows, run_reverie, run_worker, scratch, store_row

# ReLU, Huber loss, Adam, a hard target, one update in `every` steps, and no evaluation.
CARTPOLE = {
    "env": "CartPole-v1",
    "hidden": [64, 64],
    "batch_size": 32,
    "capacity": 100_000,
    "every": 4,
    "burst": 5,  # updates made in a row: reverie's default, which SB3 and SBX get too
    "warmup": 200,
    "target_period": 1_000,
    "learning_rate": 5e-4,
    "gamma": 0.99,
    "epsilon": 0.05,  # constant, because a random action may skip the network
    "seeds": 1,
    "envs": 1,
    "torso": "auto",
}
LANDER = CARTPOLE | {"env": "LunarLander-v3", "hidden": [256, 256], "batch_size": 64}
PONG = CARTPOLE | {"env": "PongNoFrameskip-v4", "torso": "nature", "hidden": [512], "learning_rate": 1e-4}
MINATAR = CARTPOLE | {"env": "MinAtar/Breakout-v1", "torso": "minatar", "hidden": [128], "envs": 32, "burst": 8}
COMPILED = CARTPOLE | {"library": "reverie", "native": True, "prioritized": False, "n_step": 1}
JOBS = {
    "reverie": COMPILED,
    "reverie, 32 seeds": COMPILED | {"seeds": 32},
    "reverie, hosted": COMPILED | {"native": False},
    "reverie, hosted, single updates": COMPILED | {"native": False, "burst": 1},
    "SB3, single updates": CARTPOLE | {"library": "sb3", "threads": 1, "burst": 1},
    "reverie, LunarLander": COMPILED | LANDER | {"native": False},
    "reverie, prioritized 3-step": COMPILED | {"prioritized": True, "n_step": 3},
    "reverie, full replay of 10k": COMPILED | {"capacity": 10_000, "warmup": 10_000},
    "reverie, full replay of 1M": COMPILED | {"capacity": 1_000_000, "warmup": 1_000_000},
    "SB3, 1 thread": CARTPOLE | {"library": "sb3", "threads": 1},
    "SB3, 2 threads": CARTPOLE | {"library": "sb3", "threads": 2},
    "SB3, LunarLander, 1 thread": LANDER | {"library": "sb3", "threads": 1},
    "SB3, LunarLander, 2 threads": LANDER | {"library": "sb3", "threads": 2},
    "reverie, Pong": COMPILED | PONG | {"native": False},
    "SB3, Pong, 1 thread": PONG | {"library": "sb3", "threads": 1},
    "SB3, Pong, 2 threads": PONG | {"library": "sb3", "threads": 2},
    "reverie, MinAtar": COMPILED | MINATAR,
    "SB3, MinAtar, 1 thread": MINATAR | {"library": "sb3", "threads": 1},
    "SB3, MinAtar, 2 threads": MINATAR | {"library": "sb3", "threads": 2},
    "reverie, MinAtar, 1 environment": COMPILED | MINATAR | {"envs": 1},
    "SB3, MinAtar, 1 environment, 1 thread": MINATAR | {"library": "sb3", "threads": 1, "envs": 1},
    "SB3, MinAtar, 1 environment, 2 threads": MINATAR | {"library": "sb3", "threads": 2, "envs": 1},
    "rejax, MinAtar": MINATAR | {"library": "rejax"},
    "SBX": CARTPOLE | {"library": "sbx"},
    "SBX, LunarLander": LANDER | {"library": "sbx"},
    "rejax": CARTPOLE | {"library": "rejax"},
    "rejax, 32 seeds": CARTPOLE | {"library": "rejax", "seeds": 32},
    # rejax's sampling takes time in proportion to the capacity, so it is also shown near its best.
    "rejax, replay of 1k": CARTPOLE | {"library": "rejax", "capacity": 1_000},
}
SB3 = ("SB3, 1 thread", "SB3, 2 threads")
SB3_LANDER = ("SB3, LunarLander, 1 thread", "SB3, LunarLander, 2 threads")
SB3_PONG, SB3_MINATAR, SB3_ONE_ENV = (
    (f"SB3, {game}, 1 thread", f"SB3, {game}, 2 threads") for game in ("Pong", "MinAtar", "MinAtar, 1 environment")
)


class Comparison(NamedTuple):
    title: str
    job: str
    rivals: list[tuple[str, ...]]  # a line for each group, against the fastest of its jobs
    is_cost: bool = False  # show the ratio of times, not of speeds


COMPARISONS = {
    "compiled": Comparison("CartPole, compiled", "reverie", [SB3, ("SBX",), ("rejax",), ("rejax, replay of 1k",)]),
    "seeds": Comparison("CartPole, compiled, 32 seeds", "reverie, 32 seeds", [SB3, ("rejax, 32 seeds",)]),
    "hosted": Comparison("CartPole, hosted", "reverie, hosted", [SB3, ("SBX",)]),
    "single": Comparison(
        "CartPole, hosted, `train.burst 1`", "reverie, hosted, single updates", [("SB3, single updates",)]
    ),
    "lander": Comparison("LunarLander, hosted", "reverie, LunarLander", [SB3_LANDER, ("SBX, LunarLander",)]),
    "pong": Comparison("Pong, Nature DQN", "reverie, Pong", [SB3_PONG]),
    "minatar": Comparison("MinAtar, 32 environments", "reverie, MinAtar", [SB3_MINATAR, ("rejax, MinAtar",)]),
    "minatar-1": Comparison("MinAtar, 1 environment", "reverie, MinAtar, 1 environment", [SB3_ONE_ENV]),
    "prioritized": Comparison("prioritized, 3-step", "reverie, prioritized 3-step", [("reverie",)], True),
    "capacity": Comparison("replay of 1M", "reverie, full replay of 1M", [("reverie, full replay of 10k",)], True),
}
HELP, DEMO = ("--help",), ("train", "rainbow", "CartPole-v1")
COMMANDS = ("help", "demo")

Samples = dict[str, list[Row]]


def time_command(name: str) -> dict[str, Row]:
    if name == "help":
        return {"`reverie --help`": {"wall_seconds": run_reverie(*HELP).wall_seconds}}
    samples = {}
    with scratch() as folder:
        for cache in ("cold", "warm"):
            wall = run_reverie(*DEMO, "--out", folder / cache, cache=folder / "cache").wall_seconds
            [seed] = json.loads((folder / cache / "summary.json").read_text())["seeds"]
            label = f"`reverie {' '.join(DEMO)}`, {cache} cache"
            samples[label] = {"wall_seconds": wall, "eval_return": seed["eval_return"]}
    return samples


def measure(options: argparse.Namespace) -> Iterator[tuple[str, Samples]]:
    """Each row's samples so far, after every repeat. Rows that need the same job share its samples."""
    rows: dict[str, Samples] = {name: {} for name in options.rows}
    for _ in range(options.repeats):
        done: dict[str, Row] = {}
        for name, samples in rows.items():
            if name in COMMANDS:
                latest = time_command(name)
            else:
                jobs = [COMPARISONS[name].job, *(job for rivals in COMPARISONS[name].rivals for job in rivals)]
                jobs = [job for job in jobs if JOBS[job]["library"] in ("reverie", *options.peers)]
                for job in (job for job in jobs if job not in done):
                    with scratch() as cache:
                        done[job] = run_worker(
                            options, JOBS[job] | {"goal": "speed", "seconds": options.seconds}, cache
                        )
                    note(f"{job}: {done[job]['steps_per_second']:,.0f} steps/s")
                latest = {job: done[job] for job in jobs}
            for label, sample in latest.items():
                samples.setdefault(label, []).append(sample)
            yield name, samples


def median(samples: list[Row], key: str) -> float:
    return statistics.median(sample[key] for sample in samples)


def comparison_lines(comparison: Comparison, samples: Samples) -> Iterator[Row]:
    rates = {job: median(own, "steps_per_second") for job, own in samples.items()}
    for rivals in comparison.rivals:
        if rivals[0] not in rates:
            continue
        rival = max(rivals, key=rates.__getitem__)
        speed = rates[comparison.job] / rates[rival]
        ratio = 1 / speed if comparison.is_cost else speed
        yield {
            "workload": comparison.title,
            "steps/s": f"{rates[comparison.job]:,.0f}",
            "start-up s": f"{median(samples[comparison.job], 'startup_seconds'):.1f}",
            "against": rival,
            "its steps/s": f"{rates[rival]:,.0f}",
            "its start-up s": f"{median(samples[rival], 'startup_seconds'):.1f}",
            "ratio": f"{ratio:.2f}× the time" if comparison.is_cost else f"{ratio:.1f}×",
        }


def command_lines(samples: Samples) -> Iterator[Row]:
    for label, own in samples.items():
        wall, score = median(own, "wall_seconds"), median(own, "eval_return") if "eval_return" in own[0] else None
        yield {
            "command": label,
            "wall s": f"{wall:.2f}",
            "evaluation": "" if score is None else f"{score:.0f}",
        }


def main() -> None:
    parser, names = parser_for(__doc__, peers=True), [*COMPARISONS, *COMMANDS]
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS, help="compare with only these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="steady time in each measurement")
    options = parser.parse_args()
    file = options.results / "speed.json"
    for name, samples in () if options.show else measure(options):
        store_row(file, name, {"jobs": {job: JOBS[job] for job in samples if job in JOBS}, "samples": samples})
    stored = {name: row["samples"] for name, row in read_rows(file).items()}
    compared = (comparison_lines(own, stored[name]) for name, own in COMPARISONS.items() if name in stored)
    timed = (command_lines(stored[name]) for name in COMMANDS if name in stored)
    for tables in (compared, timed):
        print(markdown(line for table in tables for line in table))


if __name__ == "__main__":
    main()
