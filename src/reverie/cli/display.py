"""Progress and results on the terminal."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import rich.progress
from rich.console import Console

from reverie.envs.hosted.atari_scores import human_normalised
from reverie.settings.stored import read_config
from reverie.spaces.summary import reading_lines
from reverie.storage.folder import RunFolder
from reverie.training.progress import Callback, Progress, Run

if TYPE_CHECKING:
    from reverie.envs.source import EnvSource

LINE_SECONDS = 10.0
READING_LINES = 8
VERDICTS = 5  # that are printed in full


@contextlib.contextmanager
def progress_display() -> Iterator[Callback]:
    """A live bar on a terminal; elsewhere a plain line now and then."""
    if not sys.stdout.isatty():
        yield _PlainLines()
        return
    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.BarColumn(bar_width=16),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with rich.progress.Progress(*columns, console=Console(), refresh_per_second=5) as bar:
        task = bar.add_task("compiling", total=None, visible=True)
        try:
            yield lambda now: bar.update(task, completed=now.step, total=now.total_steps, description=str(now))
        finally:
            bar.update(task, visible=bar.tasks[0].total is not None)


def print_reading(source: "EnvSource", in_full: bool = False) -> None:
    *parts, actions, mask = reading_lines(source.spaces)
    if len(parts) > READING_LINES and not in_full:
        parts[READING_LINES - 1 :] = [f"and {len(parts) - READING_LINES + 1:,} more, which `reverie check` lists"]
    limit = f"{source.max_steps:,} steps" if source.max_steps else "none that is certain"
    lines = [f"limit: {limit}", *([f"batch: {source.batch_size:,} members"] if source.batch_size else [])]
    print(f"{source.resolved.name} is read as:", *parts, actions, mask, *lines, sep="\n  ", flush=True)


def print_run(run: Run) -> None:
    print(f"Trained {run.steps:,} {'updates' if run.estimates else 'steps'} in all, in {run.wall_seconds:.1f} s.")
    folder = RunFolder(run.folder)
    summary, env_id = json.loads(folder.summary.read_bytes()), read_config(folder)[1].env.id
    if uncounted := summary.get("environment_steps", run.steps) - run.steps:
        print(f"The agent played another {uncounted:,} true steps to imagine from.")
    if run.status == "solved":
        print("Stopped early, at the return asked for. `reverie resume` with --steps trains on.")
    variants = {entry["seed"]: entry.get("variants", {}) for entry in summary["seeds"]}
    for seed, mean in run.eval_returns.items():
        others = "".join(f"; {name} {own:.4g}" for name, own in variants[seed].items())
        print(f"Evaluation, seed {seed}: mean return {mean:.5g}{human_note(env_id, mean)}{others}")
    if len(run.eval_returns) > 1:
        print(f"Median over seeds: {statistics.median(run.eval_returns.values()):.5g}")
    failed = [seed for seed, verdict in run.verdicts.items() if not verdict.learned or verdict.notes]
    shown = sorted([*failed, *(seed for seed in run.verdicts if seed not in failed)][:VERDICTS])
    for seed in shown:
        print(f"Verdict, seed {seed}: {run.verdicts[seed]}")
    if len(run.verdicts) > VERDICTS:
        learned = sum(bool(verdict.learned) for verdict in run.verdicts.values())
        print(f"{learned} of {len(run.verdicts)} seeds beat random play. summary.json has each one's verdict.")
    for seed, estimate in run.estimates.items():
        print(f"Estimate, seed {seed}: {estimate}")
    print(f"Run folder: {run.folder}")


def human_note(env_id: str, score: float) -> str:
    normalised = human_normalised(env_id, score)
    return "" if normalised is None else f" ({normalised:.1%} human-normalised)"


class _PlainLines:
    def __init__(self) -> None:
        self._printed_at, self._step = -LINE_SECONDS, -1

    def __call__(self, now: Progress) -> None:
        is_due = time.monotonic() - self._printed_at >= LINE_SECONDS or now.step == now.total_steps
        if is_due and now.step != self._step:
            self._printed_at, self._step = time.monotonic(), now.step
            with contextlib.suppress(OSError, ValueError):  # a closed stream is no reason to lose a run
                print(now, flush=True)
