"""Fills a replay of 1M Atari frames by playing, trains on it, stops the run with SIGTERM, and resumes it."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
from measuring import Row, markdown, parser_for, read_rows, scratch, store_row

from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.settings.plan import make_plan

PRESET, GAME = "dqn", "PongNoFrameskip-v4"
TRAINED_STEPS = 1_000


def replay_bytes(capacity: int) -> int:
    plan = make_plan(PRESET, GAME, [Layer("benchmark", {"replay.capacity": capacity})])
    plan.source.close()
    agent = build_player(plan.config, plan.source.spaces).agent
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(lambda: agent.init_replay())))


def run_until(step: int, *arguments: object) -> Row:
    """Sends SIGTERM once the run has passed `step`."""
    process = subprocess.Popen(
        [sys.executable, "-m", "reverie", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )
    assert process.stdout is not None
    began, first_step_seconds = time.monotonic(), None
    for line in process.stdout:
        first_step_seconds = first_step_seconds or time.monotonic() - began
        if (shown := re.match(r"step ([\d,]+)", line)) and int(shown[1].replace(",", "")) >= step:
            break
    process.send_signal(signal.SIGTERM)
    stopped = time.monotonic()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != 130:
        sys.exit(f"reverie {arguments[0]} ended with status {os.waitstatus_to_exitcode(status)}.")
    return {
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "first_step_seconds": first_step_seconds,
        "stop_seconds": time.monotonic() - stopped,
    }


def measure(capacity: int, out: Path) -> Row:
    # The warm-up fills the replay. Its random steps are cheap, so 8 parallel environments share each call.
    flags = ["--replay.capacity", capacity, "--train.warmup", capacity, "--env.num_envs", 8, "--eval.episodes", 0]
    training = run_until(capacity + TRAINED_STEPS, "train", PRESET, GAME, "--out", out, *flags)
    disk = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    resuming = run_until(0, "resume", out)
    return {"capacity": capacity, "replay_bytes": replay_bytes(capacity), "disk_bytes": disk} | {
        "train": training,
        "resume": resuming,
    }


def line(row: Row) -> Row:
    each, peaks = row["replay_bytes"] / row["capacity"], [row[part]["peak_bytes"] for part in ("train", "resume")]
    return {
        "transitions": f"{row['capacity']:,}",
        "bytes each": f"{each:,.0f}",
        "peak GB, training": f"{peaks[0] / 1e9:.2f}",
        "peak GB, resumed": f"{peaks[1] / 1e9:.2f}",
        "on disk, GB": f"{row['disk_bytes'] / 1e9:.2f}",
        "stop s": f"{row['train']['stop_seconds']:.1f}",
        "resume s": f"{row['resume']['first_step_seconds']:.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--capacity", type=int, default=1_000_000)
    options = parser.parse_args()
    file = options.results / "memory.json"
    if not options.show:
        with scratch() as folder:
            store_row(file, str(options.capacity), measure(options.capacity, folder / "run"))
    print(markdown(map(line, read_rows(file).values())))


if __name__ == "__main__":
    main()
