"""Local worker processes. Each lives through many tasks, and the death of one costs only its own task."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

Task = TypeVar("Task")

ORPHAN_SECONDS = 60.0  # for a worker to save, once its parent is gone
# With one thread each, a run's rounding does not depend on where it lands.
_SHARING = {"PJRT_NPROC": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Died(NamedTuple):
    reason: str


@contextlib.contextmanager
def sharing_machine() -> Iterator[None]:
    """For JAX, and for processes, that start within it. The user's own variables stand."""
    added = {name: value for name, value in _SHARING.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def in_workers(function: Callable[[Task], Any], tasks: Iterable[Task], count: int) -> Iterator[tuple[Task, Any]]:
    """Yields each task with its result or a `Died`, as they end. Closing it stops the workers, which save first."""
    started: list[_Worker[Task]] = []
    idle: list[_Worker[Task]] = []
    busy: dict[Any, _Worker[Task]] = {}
    remaining, nothing = iter(tasks), object()
    try:
        while True:
            while len(busy) < count and (task := next(remaining, nothing)) is not nothing:
                if not idle:
                    started.append(_Worker(function))
                    idle.append(started[-1])
                worker = idle.pop()
                worker.begin(task)  # type: ignore[arg-type]
                busy[worker.connection] = worker
            if not busy:
                return
            worker = busy.pop(multiprocessing.connection.wait(list(busy))[0])
            result = worker.result()
            if not isinstance(result, Died):
                idle.append(worker)
            yield worker.task, result
    finally:
        for worker in started:
            worker.connection.close()
            worker.process.terminate()
        for worker in started:
            worker.process.join()


class _Worker(Generic[Task]):
    def __init__(self, function: Callable[[Task], Any]) -> None:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, theirs))
        with sharing_machine():
            self.process.start()
        theirs.close()

    def begin(self, task: Task) -> None:
        self.task = task
        with contextlib.suppress(OSError):  # `result` reports a death
            self.connection.send(task)

    def result(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            code = self.process.exitcode or 0
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            return Died(f"Its process {cause}. Look for a crash in the environment, or for a lack of memory.")


def _serve(function: Callable[[Any], Any], connection: Any) -> None:
    # Ctrl-C reaches the parent too, which then sends SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionResetError, KeyboardInterrupt):
        while True:
            connection.send(function(connection.recv()))


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait(ORPHAN_SECONDS)
    os._exit(1)
