"""The timing rules, which are the same for every worker. It needs only the standard library."""

import importlib.metadata
import json
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

Job = dict[str, Any]

ENDLESS = 100_000_000  # steps, where the clock ends the run
SETTLING_SECONDS = 0.25


class SteadyClock:
    """Times a stretch that begins a little after the first updates, so that it holds no warm-up or compilation."""

    def __init__(self, job: Job, now: Callable[[], float] = time.monotonic) -> None:
        self._job, self._now = job, now
        self._ready: tuple[int, float] | None = None
        self._start: tuple[int, float] | None = None
        self.result: Job = {}

    def tick(self, step: int) -> bool:
        """Call whenever `step` steps of each seed are complete. True means stop."""
        job, now = self._job, self._now()
        if step <= job["warmup"] + 4 * job["every"]:
            return False
        if self._ready is None:
            self._ready = step, now
        elif self._start is None:
            self._start = (step, now) if now - self._ready[1] >= SETTLING_SECONDS else None
        elif now - self._start[1] >= job["seconds"]:
            rate = (step - self._start[0]) / (now - self._start[1])
            # Workers tick at different intervals, so the training before the first tick is taken off.
            startup = self._ready[1] - job["launched"] - (self._ready[0] - job["warmup"]) / rate
            self.result = {"steps_per_second": rate * job["seeds"], "startup_seconds": startup}
        return bool(self.result)


class SolveClock:
    """Times the way from the start of the process to the first good evaluation."""

    def __init__(self, job: Job, now: Callable[[], float] = time.monotonic) -> None:
        self._job, self._now = job, now
        self.result: Job = {}

    def check(self, step: int, mean_return: float) -> bool:
        """Call with each evaluation. True means stop."""
        job = self._job
        seconds = self._now() - job["launched"]
        late = seconds > job["limit"]
        solved = mean_return >= job["solved"] and not late
        self.result = {"solved": solved, "seconds": seconds, "steps": step, "mean_return": mean_return}
        return solved or late or step >= job["steps"]


def read_job() -> Job:
    return json.loads(sys.argv[1])


def answer(result: Job, *libraries: str) -> None:
    versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in libraries}
    print(json.dumps(result | {"versions": versions}), flush=True)
