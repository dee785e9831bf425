"""Keeps a run responsive: short calls into the loop, and signals that wait for the next pause."""

import signal
import threading
import time
from types import FrameType
from typing import Any

CALL_SECONDS = 0.25
IMPATIENCE_SECONDS = 2.0


class Pace:
    """How many cycles fit in one short call."""

    def __init__(self) -> None:
        self.cycles = 1

    def note(self, cycles: int, seconds: float) -> None:
        self.cycles = max(1, min(4 * self.cycles, int(cycles * CALL_SECONDS / max(seconds, 1e-6))))


class Signals:
    """While entered, SIGINT and SIGTERM only set `received`. A later second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received = False
        self._since = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self.received, self._since = True, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > IMPATIENCE_SECONDS:
            raise KeyboardInterrupt
