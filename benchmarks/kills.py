"""Kills a run with SIGKILL at random moments, resumes it each time, and compares its end with a straight run's.

    python benchmarks/kills.py [--kills 50] [--seed 0] [--hosted]

The seed fixes where each kill is aimed; the scheduler decides the exact instruction that it hits.
"""

import argparse
import contextlib
import csv
import json
import os
import platform
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

REVERIE = (sys.executable, "-m", "reverie")
SETTINGS = (
    "--seeds 2 --replay.capacity 2000 --net.hidden 32 32 --train.warmup 200 "
    "--eval.episodes 2 --eval.period 2000 --log.every 100 --checkpoint.seconds 0.02"
)
STEPS_PER_KILL = 2000
SPARE_STEPS = 6000  # after the last kill's aim, so that the run cannot end before it
AIMS = ("save", "training", "save", "training", "start-up")


def newest_checkpoint(folder: Path) -> Path | None:
    return max(folder.glob("checkpoints/step-*.safetensors"), default=None)


def saved_step(folder: Path) -> int:
    path = newest_checkpoint(folder)
    return -1 if path is None else int(path.stem.removeprefix("step-"))


@contextlib.contextmanager
def doomed(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()
    if process.returncode != -signal.SIGKILL:
        sys.exit(f"The run ended with status {process.returncode} before it was killed.")


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.002)


def freeze_in_a_save(folder: Path, process: subprocess.Popen[bytes]) -> bool:
    """Stops the process, and leaves it stopped only if it has a file half written."""
    process.send_signal(signal.SIGSTOP)
    if process.returncode is None:
        os.waitpid(process.pid, os.WUNTRACED)
    if any(folder.glob(".partial/*")):
        return True
    process.send_signal(signal.SIGCONT)
    return False


def kill_once(command: list[str], folder: Path, aim: str, step: int, delay: float) -> dict[str, Any]:
    """A kill in start-up comes `delay` seconds after the launch; the others, that long after a save beyond `step`."""
    before = saved_step(folder)
    with doomed(command) as process:
        if aim == "start-up":
            deadline = time.monotonic() + delay  # cut short by the first save, or the run could reach its end
            wait_until(lambda: time.monotonic() > deadline or saved_step(folder) > before, process)
        else:
            wait_until(lambda: saved_step(folder) > max(before, step), process)
            time.sleep(delay)
        if aim == "save":
            wait_until(lambda: freeze_in_a_save(folder, process), process)
    advanced = saved_step(folder) > before  # if not, a half-written file may be the last kill's
    return {"aim": aim, "saved_step": saved_step(folder), "in_a_save": advanced and any(folder.glob(".partial/*"))}


def outcome(folder: Path) -> dict[str, Any]:
    """All that must repeat: each saved array, the episodes, and the evaluations without their seconds."""
    parts: dict[str, Any] = {"episodes.csv": (folder / "episodes.csv").read_bytes()}
    with (folder / "evals.csv").open(newline="") as file:
        parts["evals.csv"] = [row | {"seconds": ""} for row in csv.DictReader(file)]
    for path in filter(None, (newest_checkpoint(folder), *folder.glob("policies/*"))):
        parts |= {f"{path.name}:{name}": (array.shape, array.tobytes()) for name, array in load_file(path).items()}
    return parts


def measure(scratch: Path, kills: int, seed: int, hosted: bool) -> dict[str, Any]:
    chance, straight, killed = random.Random(seed), scratch / "straight", scratch / "killed"
    steps = kills * STEPS_PER_KILL + SPARE_STEPS
    arguments = f"train rainbow CartPole-v1 --steps {steps} --env.native {not hosted} {SETTINGS}".split()
    subprocess.run([*REVERIE, *arguments, "--out", str(straight)], check=True, stdout=subprocess.DEVNULL)
    summary = json.loads((straight / "summary.json").read_text())
    with (straight / "evals.csv").open(newline="") as file:
        start_up_seconds = float(next(csv.DictReader(file))["seconds"])

    def command() -> list[str]:
        """A kill before config.toml is written leaves no run to resume."""
        has_begun = (killed / "config.toml").exists()
        return [*REVERIE, "resume", str(killed)] if has_begun else [*REVERIE, *arguments, "--out", str(killed)]

    moments = []
    for index, step in enumerate(sorted(chance.randrange(steps - SPARE_STEPS) for _ in range(kills))):
        aim = AIMS[(index - 1) % len(AIMS)]
        # A resume starts faster than the straight run did, as it finds its programs compiled.
        delay = chance.uniform(0, start_up_seconds / 2 if aim == "start-up" else 0.03)
        moments.append(kill_once(command(), killed, aim, step, delay))
        print(f"kill {index + 1}/{kills}: {moments[-1]}", flush=True)
    subprocess.run(command(), check=True, stdout=subprocess.DEVNULL)

    ours, theirs = outcome(killed), outcome(straight)
    return {
        "run": " ".join(["reverie", *arguments]),
        "seed": seed,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": summary["versions"],
        "kills": len(moments),
        "kills_in_a_save": sum(moment["in_a_save"] for moment in moments),
        "parts_compared": len(theirs),
        "parts_that_differ": sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)),
        "moments": moments,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hosted", action="store_true", help="use Gymnasium's CartPole and the hosted loop")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "kills.json")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = measure(Path(scratch), options.kills, options.seed, options.hosted)
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    results["hosted" if options.hosted else "compiled"] = result
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(results, indent=1) + "\n")
    if result["parts_that_differ"]:
        sys.exit(f"The killed run differs from the straight one in: {', '.join(result['parts_that_differ'])}")
    print("{kills} kills, {kills_in_a_save} in a save: all {parts_compared} parts are the same.".format(**result))


if __name__ == "__main__":
    main()
