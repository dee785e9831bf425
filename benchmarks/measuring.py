"""Runs timed processes, and stores and prints what they measure."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

HERE = Path(__file__).resolve().parent
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "rejax"}
RESAMPLES = 10_000

Row = dict[str, Any]


class Finished(NamedTuple):
    output: str
    wall_seconds: float
    cpu_seconds: float


def run_process(command: Sequence[object], cache: Path | None = None) -> Finished:
    """`cache` replaces the user's cache folder, where reverie keeps compiled programs."""
    words, variables = list(map(str, command)), os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    before, began = os.times(), time.perf_counter()
    process = subprocess.run(words, env=variables, capture_output=True, text=True)
    wall, after = time.perf_counter() - began, os.times()
    if process.returncode:
        sys.exit(f"{' '.join(words)}\nended with status {process.returncode}:\n{process.stderr}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Finished(process.stdout, wall, cpu)


def run_reverie(*arguments: object, cache: Path | None = None) -> Finished:
    return run_process([sys.executable, "-m", "reverie", *arguments], cache)


def run_worker(options: argparse.Namespace, job: Row, cache: Path) -> Row:
    """The answer of the script in `peers/` for `job["library"]`."""
    python = getattr(options, f"{job['library']}_python", sys.executable)
    script = HERE / "peers" / f"{job['library']}_worker.py"
    output = run_process([python, script, json.dumps(job | {"launched": time.monotonic()})], cache).output
    return json.loads(output.splitlines()[-1])


@contextlib.contextmanager
def scratch(kept: Path | None = None) -> Iterator[Path]:
    """A new folder. It is removed afterwards, unless it is to be made inside `kept`."""
    if kept:
        kept.mkdir(parents=True, exist_ok=True)
        yield Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=kept))
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)


def parser_for(description: str | None, peers: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, default=HERE / "results", metavar="DIR", help="where rows are stored")
    parser.add_argument("--show", action="store_true", help="print the stored rows, and measure nothing")
    for peer, title in PEERS.items() if peers else ():
        parser.add_argument(f"--{peer}-python", default=sys.executable, help=f"an interpreter that has {title}")
    return parser


def read_rows(file: Path) -> dict[str, Row]:
    return json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}


def store_row(file: Path, name: str, row: Row) -> None:
    """Other processes may be storing their rows in the same file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        rows, draft = read_rows(file) | {name: row | {"machine": _machine()}}, file.with_suffix(".draft")
        draft.write_text(json.dumps(dict(sorted(rows.items())), indent=1) + "\n", encoding="utf-8")
        draft.replace(file)


def bootstrapped(samples: Sequence[float], statistic: Callable[..., Any]) -> tuple[float, float, float]:
    """The statistic, and its 95% interval over resamples."""
    resamples = np.random.default_rng(0).choice(samples, (RESAMPLES, len(samples)))
    low, high = np.quantile(statistic(resamples, axis=1), (0.025, 0.975))
    return statistic(samples), low, high


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def markdown(lines: Iterable[Mapping[str, object]]) -> str:
    """A table whose columns are the keys of `lines`."""
    lines = list(lines)
    if not lines:
        return ""
    cells = [list(lines[0]), ["---"] * len(lines[0]), *(line.values() for line in lines)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in cells)


def _machine() -> Row:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    libraries = {name: importlib.metadata.version(name) for name in ("reverie", "jax", "gymnasium", "numpy")}
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "versions": {"python": platform.python_version()} | libraries,
    }
