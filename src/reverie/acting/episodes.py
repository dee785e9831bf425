"""What a policy remembers between calls, and for which threads."""

import contextlib
import threading
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int


class Episodes(NamedTuple):
    """The open episodes of a batch; by default none. A step makes a new record, so copies may share one."""

    memory: Any = None
    ages: Int[np.ndarray, " batch"] = np.zeros(0, np.int32)
    last_actions: Int[np.ndarray, " batch"] = np.zeros(0, np.int32)


class Shared:
    """The same episodes for every thread. Their steps take turns."""

    def __init__(self, first: Episodes) -> None:
        self.current, self.turn = first, threading.Lock()

    def for_copy(self) -> Episodes:
        return self.current


class PerThread:
    """Each thread has its own episodes, which begin as `first`."""

    turn = contextlib.nullcontext()

    def __init__(self, first: Episodes) -> None:
        self._first, self._latest, self._local = first, first, threading.local()

    @property
    def current(self) -> Episodes:
        return getattr(self._local, "episodes", self._first)

    @current.setter
    def current(self, episodes: Episodes) -> None:
        self._local.episodes = self._latest = episodes

    def for_copy(self) -> Episodes:
        """The caller's, or else the latest of any thread: queues and process pools pickle in a thread of their own."""
        return getattr(self._local, "episodes", self._latest)
