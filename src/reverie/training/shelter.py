"""Keeps work away from Ctrl-C and from whatever else a signal handler raises, which reach only the main thread.

An executor would not do: an interruption inside its `submit` or `result` can leave one of its locks held.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable

Reply = queue.SimpleQueue[BaseException | None]
Jobs = queue.SimpleQueue[tuple[Callable[[], object], Reply]]


def sheltered(work: Callable[[], object]) -> None:
    """The caller may be interrupted while it waits, and `work` still runs to its end."""
    if threading.current_thread() is not threading.main_thread():
        work()
        return
    reply = Reply()
    _jobs(os.getpid()).put((work, reply))
    if (error := reply.get()) is not None:
        raise error


@functools.cache
def _jobs(process: int) -> Jobs:
    jobs = Jobs()
    threading.Thread(target=_serve, args=(jobs,), name="reverie-records", daemon=True).start()
    return jobs


def _serve(jobs: Jobs) -> None:
    while True:
        _run(*jobs.get())


def _run(work: Callable[[], object], reply: Reply) -> None:
    try:
        work()
        reply.put(None)
    except BaseException as error:
        reply.put(error)
