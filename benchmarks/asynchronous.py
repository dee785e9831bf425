"""Asynchronous collection: its rate beside lock step and on Ray, its scores, its faults, and the learner's ceiling."""

import collections
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from games import read_table
from measuring import HERE, Row, note, parser_for, read_rows, scratch, store_row
from ray_nodes import two_nodes
from simulators import Slow

import reverie
from reverie.envs.hosted.collectors import Collectors, Recipe
from reverie.envs.hosted.worker import Reply, answer
from reverie.maths.intervals import mean_interval

SLOW, INSTANT = (f"{HERE / 'simulators.py'}:{name}" for name in ("Slow", "Instant"))
APART, TOGETHER = {"env.asynchronous": True}, {"env.subprocess": True}
SEEDS = range(900, 905)
_ATARI = {"env.frame_stack": 4, "train.batch_size": 32, "replay.capacity": 20_000}
LEARNERS = {
    "auto, vectors": ("auto", {}),
    "dqn, vectors": ("dqn", {}),
    "fast-rainbow's network, frames of 52×52": (
        "rainbow",
        _ATARI
        | {"env.kwargs": {"side": 52}, "net.torso": "small", "net.hidden": [256], "net.noisy": False}
        | {"net.shared_streams": True, "agent.double": False, "agent.atoms": 25, "train.every": 8, "train.burst": 8},
    ),
    "the Nature network, frames of 84×84": (
        "dqn",
        _ATARI | {"env.kwargs": {"side": 84}, "net.torso": "nature", "net.hidden": [512]},
    ),
}


def rate(preset: str, env: str, settings: Row, seconds: float, ray: str | None = None) -> Row:
    """Steps a second, over that long, once the warm-up has ended and every collector has started."""
    marks: list[tuple[float, int, float | None]] = []

    def mark(now: reverie.Progress) -> bool:
        if now.step >= settings.get("settled", 2_000):
            marks.append((time.perf_counter(), now.step, now.metrics.get("policy_lag")))
        return bool(marks) and marks[-1][0] - marks[0][0] >= seconds

    overrides = {"eval.episodes": 0, "log.every": 500, "checkpoint.seconds": 3600} | settings
    overrides.pop("settled", None)
    with scratch() as folder:
        reverie.train(preset, env, steps=10**7, out=folder / "run", overrides=overrides, callbacks=[mark], ray=ray)
    (began, first, _), (ended, last, lag) = marks[0], marks[-1]
    return {"steps_per_second": round((last - first) / (ended - began), 1), "policy_lag": lag}


def uneven() -> Row:
    settings = {"env.num_envs": 16, "env.kwargs": {"seconds": 0.005, "rarely": 0.1}}
    together, apart = (rate("dqn", SLOW, settings | way, 20) for way in (TOGETHER, APART))
    return {"together": together, "apart": apart, "ratio": apart["steps_per_second"] / together["steps_per_second"]}


@contextlib.contextmanager
def cluster() -> Iterator[Any]:
    with two_nodes() as nodes, mock.patch.dict(os.environ, nodes.variables):
        yield nodes


def on_ray() -> Row:
    env, began = Slow(0.05), time.perf_counter()
    for _ in range(20):
        env.reset()
        for action in (0, 1, 0, 1, 0):
            env.step(action)
    one = 100 / (time.perf_counter() - began)
    settings = {"env.num_envs": 32, "env.kwargs": {"seconds": 0.05}, "settled": 20_000}
    with cluster() as nodes:
        measured = rate("dqn", SLOW, settings, 20, nodes.address)
    return measured | {"one_simulator": one, "share": measured["steps_per_second"] / (32 * one)}


def scores() -> Row:
    """At equal steps. The simulators are uneven, as in `uneven`, but twenty times as fast."""
    row: Row = {"seeds": list(SEEDS)}
    for preset in ("auto", "dqn"):
        for name, way in (("together", {}), ("apart", APART)):
            # Stepping together, the delays change nothing but the time.
            delays = {"seconds": 0.00025, "rarely": 0.005} if way else {"seconds": 0}
            settings, returns = {"env.num_envs": 16, "env.kwargs": delays, "eval.period": 10**9} | way, []
            for seed in SEEDS:
                with scratch() as folder:
                    run = reverie.train(preset, SLOW, seed=seed, out=folder / "run", overrides=settings)
                returns.append(run.eval_returns[seed])
            row[f"{preset} {name}"] = {"returns": returns, "interval": str(mean_interval(np.array(returns)))}
    return row


def faults() -> Row:
    """A node is killed after a third of the run, and the driver after two."""
    steps, flags = 9_000, ["--env.num_envs", 8, "--env.kwargs", "seconds=0.02", "--log.info_keys", "name"]
    with scratch() as folder, cluster() as nodes:
        out = folder / "run"

        def start(*words: object) -> subprocess.Popen[str]:
            command = [sys.executable, "-m", "reverie", *words, "--ray", nodes.address]
            return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, text=True)

        flags += ["--checkpoint.seconds", 3, "--eval.episodes", 2]
        driver = start("train", "dqn", SLOW, "--steps", steps, "--out", out, *flags)
        for share, kill in ((1 / 3, nodes.kill_second), (2 / 3, driver.kill)):
            while driver.poll() is None and _last_step(out) < share * steps:
                time.sleep(0.2)
            kill()
        statuses = [driver.wait(), start("resume", out).wait()]
        episodes = read_table(out / "episodes.csv")
        twice = sum(count > 1 for count in collections.Counter(row["name"] for row in episodes).values())
        counted = int(sum(row["length"] for row in episodes))
        return {"statuses": statuses, "steps": steps, "episodes": len(episodes), "twice": twice, "in_them": counted}


def _last_step(out: Path) -> float:
    with contextlib.suppress(OSError, ValueError, TypeError, IndexError):  # it is being written
        return read_table(out / "episodes.csv")[-1]["step"]
    return 0


class MadeUp(Collectors):
    """They answer at once, from within the learner's own process."""

    def __init__(self, recipe: Recipe, count: int, timeout: float) -> None:
        super().__init__(count, timeout)
        self._envs, self._replies = [recipe() for _ in range(count)], dict[int, Reply]()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _send(self, index: int, argument: Any) -> None:
        self._replies[index] = answer(self._envs[index], self._calls[index], argument)

    def _receive(self, seconds: float | None) -> dict[int, Reply]:
        replies, self._replies = self._replies, {}
        return replies

    def _replace(self, index: int) -> None:
        raise AssertionError("A made-up collector has failed.")


def ceilings() -> Row:
    """The last two add what a message costs, with the collectors on the learner's own cores."""
    row, settings = {}, APART | {"env.num_envs": 32}
    with mock.patch("reverie.envs.source.LocalCollectors", MadeUp):
        for name, (preset, own) in LEARNERS.items():
            row[name] = statistics.median(
                rate(preset, INSTANT, settings | own, 2)["steps_per_second"] for _ in range(3)
            )
    settings |= {"env.num_envs": 8, "settled": 10_000}
    row["dqn, vectors, from subprocesses"] = rate("dqn", INSTANT, settings, 5)["steps_per_second"]
    with cluster() as nodes:
        row["dqn, vectors, from Ray"] = rate("dqn", INSTANT, settings, 5, nodes.address)["steps_per_second"]
    return row


def main() -> None:
    studies = {study.__name__: study for study in (uneven, on_ray, scores, faults, ceilings)}
    parser = parser_for(__doc__)
    parser.add_argument("--studies", nargs="+", default=list(studies), choices=studies)
    options = parser.parse_args()
    file = options.results / "asynchronous.json"
    for name in () if options.show else options.studies:
        store_row(file, name, studies[name]())
        note(f"{name} is measured")
    for name, row in read_rows(file).items():
        print(name, *(f"{key}: {value}" for key, value in row.items() if key != "machine"), sep="\n  ")


if __name__ == "__main__":
    main()
