"""Signals wait for the run's next pause, so that it can save. If a call hangs, they end the run without one."""

import _thread
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

IMPATIENCE_SECONDS = 2.0
HANG_SECONDS = 15.0  # after a signal, or three times the environment's slowest call if that is longer
EXIT_SECONDS = 5.0  # for the run to end, once a call that hangs was interrupted
POLL_SECONDS = 0.5

STOPPING = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))


class Signals:
    """While entered, SIGINT, SIGTERM and SIGHUP only set `received`. A later second Ctrl-C interrupts at once.

    A thread tells a call that hangs from a slow cycle by looking at the main thread's stack, which costs the loop
    nothing. It hears of signals through a socket, because Python runs no handler while native code is running.
    """

    def __init__(self) -> None:
        self.received = False
        self.before_exit: Callable[[], str] = lambda: "Interrupted."  # saves what it can, and says what
        self.saving = threading.RLock()  # whoever holds it is not hanging, however long they take
        self._since, self._is_overdue = 0.0, False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        if threading.current_thread() is not threading.main_thread():
            return self
        self._inbox, self._outbox = socket.socketpair()
        self._inbox.settimeout(POLL_SECONDS)
        self._outbox.setblocking(False)
        self._wakeup = signal.set_wakeup_fd(self._outbox.fileno(), warn_on_full_buffer=False)
        # Under nohup, a hang-up is to be ignored.
        heeded = [own for own in STOPPING if own.name != "SIGHUP" or signal.getsignal(own) != signal.SIG_IGN]
        self._previous = {number: signal.signal(number, self._note) for number in heeded}
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        _ENTERED.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self in _ENTERED:
            self._step_aside()
            self._outbox.shutdown(socket.SHUT_WR)
            self._watcher.join()
            self._inbox.close()
            self._outbox.close()

    def _step_aside(self) -> None:
        _ENTERED.remove(self)
        signal.set_wakeup_fd(self._wakeup)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self.received, self._since = True, time.monotonic()
        if self._is_overdue or (number == signal.SIGINT and time.monotonic() - self._since > IMPATIENCE_SECONDS):
            self._is_overdue = False
            raise KeyboardInterrupt

    def _watch(self) -> None:
        numbers: set[int] = set()
        call, since, slowest, deadline = None, 0.0, 0.0, None
        while (heard := self._listen()) is not None:
            now, present = time.monotonic(), _present_call("reverie." if numbers else "reverie.envs.")
            if present != call or present is None or not self._is_idle():
                slowest = max(slowest, now - since) if call and not numbers else slowest
                call, since = present, now
            if heard and not numbers:
                call, since = None, now
            numbers |= heard
            if deadline is None and numbers and now - since > max(HANG_SECONDS, 3 * slowest):
                self._is_overdue, deadline = True, now + EXIT_SECONDS
                _interrupt_main_thread(min(numbers))
            # Ctrl-C does not end a Python session, even when nothing else helps.
            is_fatal = any(self._previous[own] is not signal.default_int_handler for own in numbers)
            if deadline is not None and now > deadline and is_fatal:
                self._exit()

    def _listen(self) -> set[int] | None:
        """The signals that came in a short while; None once the run is over."""
        try:
            data = self._inbox.recv(64)
        except TimeoutError:
            return set()
        if self._wakeup >= 0:  # an event loop was listening
            with contextlib.suppress(OSError):
                os.write(self._wakeup, data)
        return set(data) & set(self._previous) if data else None

    def _is_idle(self) -> bool:
        if is_free := self.saving.acquire(blocking=False):
            self.saving.release()
        return is_free

    def _exit(self) -> None:
        with self.saving:
            try:
                os.write(2, f"{self.before_exit()}\n".encode(errors="replace"))
            finally:
                os._exit(130)


def _present_call(package: str) -> tuple[FrameType, int] | None:
    """The innermost place in `package` at which the main thread stands. Each call has a frame of its own."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith(package):
        frame = frame.f_back
    return frame and (frame, frame.f_lasti)


def _interrupt_main_thread(number: int) -> None:
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)  # this also ends a sleep or a read
    else:
        _thread.interrupt_main()


def _leave_to_parent() -> None:
    """A process that an environment forks has signals of its own."""
    while _ENTERED:
        _ENTERED[-1]._step_aside()


_ENTERED: list[Signals] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
