"""Local worker processes. On the CPU each lives through many tasks. The death of one costs only its own task."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from reverie.errors import describe

Task = TypeVar("Task")

ORPHAN_SECONDS = 60.0  # for a worker to save, once its parent is gone
_SPARING_CARDS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# With one thread each, a run's rounding does not depend on where it lands.
_SHARING = {"PJRT_NPROC": "1"} | _SPARING_CARDS
_at_work = threading.Lock()  # in a worker, held during a task


class Died(NamedTuple):
    reason: str


class Place(NamedTuple):
    """Where a worker runs."""

    variables: Mapping[str, str] = {}
    holds_card: bool = False  # JAX never gives one back, so each task then has a process of its own


def sparing_cards() -> Any:
    """For the process that only checks the runs. It may be a notebook, whose own runs should keep their threads."""
    return sharing_machine(usual=_SPARING_CARDS)


@contextlib.contextmanager
def sharing_machine(forced: Mapping[str, str] = {}, usual: Mapping[str, str] = _SHARING) -> Iterator[None]:
    """For JAX, and for processes, that start within it. The user's own variables stand, unless they are `forced`."""
    changed = {name: value for name, value in usual.items() if name not in os.environ} | dict(forced)
    before = {name: os.environ[name] for name in changed if name in os.environ}
    os.environ.update(changed)
    try:
        yield
    finally:
        for name in changed:
            del os.environ[name]
        os.environ.update(before)


def in_workers(
    function: Callable[[Task], Any], tasks: Iterable[Task], places: Sequence[Place]
) -> Iterator[tuple[Task, Any]]:
    """Yields each task with its result or a `Died`, as they end. Closing it stops the workers, which save first."""
    workers, remaining = list(map(_Worker, places)), iter(tasks)
    idle = workers[::-1]
    busy: dict[Future[Any], tuple[_Worker, Task]] = {}
    try:
        while True:
            for task in itertools.islice(remaining, len(idle)):
                worker = idle.pop()
                busy[worker.submit(function, task)] = worker, task
            if not busy:
                return
            future = wait(busy, return_when=FIRST_COMPLETED).done.pop()
            worker, task = busy.pop(future)
            idle.append(worker)
            yield task, worker.result(future)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


class _Worker:
    """An executor with one process, since a death fails every task of its executor. It restarts after one."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._executor: ProcessPoolExecutor | None = None
        self._process: multiprocessing.process.BaseProcess | None = None

    def submit(self, function: Callable[[Task], Any], task: Task) -> Future[Any]:
        if self._executor is not None:
            with contextlib.suppress(BrokenProcessPool):
                return self._executor.submit(_work, function, task)
        # JAX's threads do not survive a fork.
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
        others = set(multiprocessing.active_children())
        with sharing_machine(self._place.variables), _without_script():
            future = self._executor.submit(_work, function, task)
        # An executor neither stops a running task nor tells how its process ended.
        self._process = next((own for own in multiprocessing.active_children() if own not in others), None)
        return future

    def result(self, future: Future[Any]) -> Any:
        if self._place.holds_card:
            self.join()
        if (error := future.exception()) is None:
            return future.result()
        if not isinstance(error, BrokenProcessPool):
            return Died(f"Its process raised {describe(error)}.")
        self.join()
        code = (self._process and self._process.exitcode) or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        return Died(f"Its process {cause}. Look for a crash in the environment, or for a lack of memory.")

    def terminate(self) -> None:
        if self._process is not None:
            self._process.terminate()

    def join(self) -> None:
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None


@contextlib.contextmanager
def _without_script() -> Iterator[None]:
    """A spawned process would run the caller's script again, and with it the sweep."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _prepare() -> None:
    # Ctrl-C reaches the parent too, which then sends SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_stop_with_parent, daemon=True).start()


def _work(function: Callable[[Task], Any], task: Task) -> Any:
    with _at_work:
        return function(task)


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    _at_work.acquire(timeout=ORPHAN_SECONDS)
    os._exit(1)
