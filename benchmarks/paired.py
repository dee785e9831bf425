"""Times whole runs against another version of reverie, or against runs without the CPU kernels.

Each side is a process with an empty compilation cache, and both have the other side's settings. The two take short
turns, so that a busy machine slows both alike, and the table gives medians.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from measuring import HERE, Row, markdown, note, parser_for, read_rows, scratch, store_row


class Workload(NamedTuple):
    preset: str
    env: str
    log_every: int  # steps; a turn can end only there
    overrides: Row
    seeds: int = 1


# The workload of speed.py.
DQN = {
    "agent.epsilon": 0.05,
    "agent.normalise_observations": True,
    "agent.target_period": 1_000,
    "optimiser.learning_rate": 5e-4,
    "optimiser.max_norm": 10.0,
    "replay.capacity": 100_000,
    "train.batch_size": 32,
    "train.burst": 5,
    "train.every": 4,
}
RAINBOW = {"agent.atoms": 51, "net.hidden": [64, 64], "train.batch_size": 64}
LANDER = DQN | {"net.hidden": [256, 256], "train.batch_size": 64}
PLAIN = DQN | {"net.layer_norm": False, "net.dueling": False, "net.noisy": False}
MINATAR = PLAIN | {"net.torso": "minatar", "net.hidden": [128], "env.num_envs": 32, "train.burst": 8}
PONG = PLAIN | {
    "net.torso": "nature",
    "net.hidden": [512],
    "optimiser.kind": "adam",
    "optimiser.epsilon_in_root": False,
}
WORKLOADS = {
    "dqn-hosted": Workload("dqn", "CartPole-v1", 4_000, DQN | {"env.native": False}),
    "rainbow-hosted": Workload("rainbow", f"{HERE / 'tasks.py'}:Inventory", 2_000, RAINBOW),
    "rainbow": Workload("rainbow", "CartPole-v1", 4_000, RAINBOW),
    "dqn": Workload("dqn", "CartPole-v1", 10_000, DQN),
    "dqn-32-seeds": Workload("dqn", "CartPole-v1", 2_000, DQN, seeds=32),
    "dqn-256": Workload("dqn", "CartPole-v1", 2_000, LANDER),
    "dqn-lander": Workload("dqn", "LunarLander-v3", 1_000, LANDER),
    "dqn-minatar": Workload("dqn", "MinAtar/Breakout-v1", 1_280, MINATAR),
    "dqn-pong": Workload("dqn", "PongNoFrameskip-v4", 100, PONG),
    "m-iqn": Workload("m-iqn", "CartPole-v1", 2_000, {}),
    "bootstrapped": Workload("bootstrapped", "CartPole-v1", 1_000, {}),
    "muesli": Workload("muesli", "CartPole-v1", 1_280, {}),
    "cp": Workload("cp", "DistShift-v0", 512, {}),
}
WARMUP, ENDLESS = 1_000, 100_000_000


def work(workload: Workload, has_kernels: bool, out: str, config: str | None) -> None:
    """Trains, and after each stretch prints its clocks and waits for a line of input."""
    import reverie

    if not has_kernels:
        from reverie.kernels import library

        library.load = lambda: None

    began = {"cpu": 0.0, "wall": 0.0, "step": 0}

    def end_turn(progress: Any) -> bool:
        if progress.step <= WARMUP:
            return False
        now = {"cpu": time.process_time(), "wall": time.monotonic(), "step": progress.step}
        print(json.dumps({name: now[name] - began[name] for name in now}), flush=True)
        is_over = not sys.stdin.readline()
        began.update(cpu=time.process_time(), wall=time.monotonic(), step=progress.step)
        return is_over

    settings = {"eval.episodes": 0, "train.device": "cpu", "train.warmup": WARMUP, "log.every": workload.log_every}
    options = {"seeds": workload.seeds, "overrides": workload.overrides | settings, "callbacks": [end_turn]}
    reverie.train(workload.preset, workload.env, steps=ENDLESS, out=out, config=config, **options)


class Side:
    def __init__(
        self, name: str, folder: Path, has_kernels: bool = True, source: Path | None = None, config: Path | None = None
    ) -> None:
        variables = {"XDG_CACHE_HOME": str(folder / "cache")} | ({"PYTHONPATH": str(source)} if source else {})
        command = [
            sys.executable,
            __file__,
            "--worker",
            json.dumps([name, has_kernels, str(folder / "run"), config and str(config)]),
        ]
        began = time.monotonic()
        self.process = subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._answer()
        self.start_seconds = time.monotonic() - began  # to the end of the first stretch

    def turn(self) -> Row:
        print(file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Row:
        return json.loads(self.process.stdout.readline() or sys.exit("A run failed; its error is above."))


def measure(name: str, options: argparse.Namespace) -> Row:
    with scratch() as folder:
        other = Side(name, folder / "other", has_kernels=bool(options.against), source=options.against)
        sides = {"ours": Side(name, folder / "ours", config=folder / "other/run/config.toml"), "other": other}
        turns = [{label: side.turn() for label, side in sides.items()} for _ in range(options.turns)]
        for side in sides.values():
            side.process.communicate()
    row: Row = {"against": "the other version" if options.against else "without kernels"}
    for label, side in sides.items():
        rates = {
            clock: WORKLOADS[name].seeds * statistics.median(own[label]["step"] / own[label][clock] for own in turns)
            for clock in ("cpu", "wall")
        }
        row[label] = rates | {"start": side.start_seconds}
    return row


def line(name: str, row: Row) -> Row:
    ours, other = row["ours"], row["other"]
    return {
        "workload": name,
        "steps/s": f"{ours['wall']:,.0f}",
        row["against"]: f"{other['wall']:,.0f}",
        "ratio": f"{ours['wall'] / other['wall']:.2f}×",
        "ratio by CPU time": f"{ours['cpu'] / other['cpu']:.2f}×",
        "first start, s": f"{ours['start']:.1f}",
        "its start, s": f"{other['start']:.1f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--against", type=Path, metavar="SRC", help="the src folder of another version")
    parser.add_argument("--turns", type=int, default=21)
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(WORKLOADS[options.worker[0]], *options.worker[1:])
    file = options.results / "paired.json"
    for name in () if options.show else options.rows:
        store_row(file, name, measure(name, options))
        note(name)
    rows = read_rows(file)
    print(markdown(line(name, rows[name]) for name in WORKLOADS if name in rows))


if __name__ == "__main__":
    main()
