"""Runs a command, and turns its end into an exit status.

It imports next to nothing before it can catch a Ctrl-C.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

EXIT_SECONDS = 10.0  # for the threads that a failed environment has left behind

_signalled = threading.Event()


def main() -> NoReturn:
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    try:
        sys.unraisablehook = _interrupt_again
        for number in heeded:
            signal.signal(number, _interrupt)
        from reverie.destinations import guard_standard_streams

        output = guard_standard_streams()
        status = run(sys.argv[1:])
        if (failure := output.failure()) and status == 0:
            _say(f"Error: Could not write the output ({failure.strerror}). Free some space.")
            status = 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        status = 130
    for number in heeded:
        signal.signal(number, lambda *_: os._exit(status))
    if status:
        _later(EXIT_SECONDS, os._exit, status)
    sys.exit(status)


def run(tokens: Sequence[str]) -> int:
    from reverie.errors import InputError, Interrupted, ReverieError, describe
    from reverie.wording import as_flags

    with warnings.catch_warnings(), as_flags():
        warnings.showwarning = _show_warning
        try:
            from reverie.cli.dispatch import dispatch

            dispatch(tokens)
        except BaseException as error:  # such as SystemExit, which is never reverie's own
            # A library that is interrupted while it loads may raise something else.
            if isinstance(error, KeyboardInterrupt) or _signalled.is_set():
                _say(str(error) if isinstance(error, Interrupted) else "Interrupted.")
                return 130
            if os.environ.get("REVERIE_TRACEBACK"):
                if isinstance(error, SystemExit):
                    raise RuntimeError("sys.exit() was called") from error
                raise
            is_expected = isinstance(error, ReverieError)
            _say(f"Error: {error if is_expected else f'{describe(error)}. Set REVERIE_TRACEBACK=1 to see where.'}")
            return 2 if isinstance(error, InputError) else 1
    return 0


def _interrupt(*_: object) -> NoReturn:
    _signalled.set()
    raise KeyboardInterrupt


def _interrupt_again(ignored: Any) -> None:
    """Python drops what is raised during garbage collection, where JAX runs a hook."""
    if issubclass(ignored.exc_type, KeyboardInterrupt):
        _later(0.05, _thread.interrupt_main, signal.SIGTERM)
    else:
        sys.__unraisablehook__(ignored)


def _later(seconds: float, function: Any, *arguments: object) -> None:
    timer = threading.Timer(seconds, function, arguments)
    timer.daemon = True
    timer.start()


def _say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # the status still tells
        print(message, file=sys.stderr)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    _say(f"{category.__name__.removeprefix('Reverie')}: {message}")
