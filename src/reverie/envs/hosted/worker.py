"""A checked environment in a process of its own.

The process is started afresh: a fork would inherit JAX's threads, and `multiprocessing`'s spawn would run the
user's script again. It talks over its standard streams, and ends when they close.

One that hangs would never see them close. So it shares a process group with a small shell, which kills the group,
with any simulator in it, soon after this process has ended in whatever way.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import cloudpickle

from reverie.envs.hosted.checked import ENV_ERRORS, CheckedEnv, EnvFault, StepResult
from reverie.errors import InputError, describe
from reverie.spaces.actions import Code
from reverie.spaces.data import Observation

# The requests move off standard input, or a simulator's own children, such as ssh or ffmpeg, would read them.
_BOOT = (
    "import os, pickle, sys; requests = os.fdopen(os.dup(0), 'rb'); os.dup2(os.open(os.devnull, os.O_RDONLY), 0); "
    "sys.path[:] = pickle.load(requests); import reverie.envs.hosted.worker as w; w.serve(requests)"
)
CLOSING_SECONDS = 2
_GUARD = f"trap '' HUP INT TERM; read line; sleep {CLOSING_SECONDS}; kill -9 0"

Reply = Observation | StepResult | EnvFault


class RemoteEnv:
    def __init__(self, make: Callable[[], CheckedEnv]) -> None:
        recipe = pickled(make)
        # In a group of its own, Ctrl-C reaches only the parent, which saves first.
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._guard, self._deadline = None, float("inf")
        if os.name == "posix":
            self._guard = subprocess.Popen(
                _GUARD, shell=True, stdin=pipe, stdout=nowhere, stderr=nowhere, process_group=0
            )
        group = self._guard.pid if self._guard else None
        self._process = subprocess.Popen([sys.executable, "-c", _BOOT], stdin=pipe, stdout=pipe, process_group=group)
        self._write(sys.path)
        self._write(recipe)

    def reset(self, seed: int) -> Observation:
        self.ask("reset", seed)
        return self._read("reset")  # type: ignore[no-any-return]

    def send(self, action: Code) -> None:
        self.ask("step", action)

    def receive(self) -> StepResult:
        return self._read("step")  # type: ignore[no-any-return]

    def ask(self, call: str, argument: Code) -> None:
        self._write((call, argument))

    def fileno(self) -> int:
        """Readable once the reply has come."""
        assert self._process.stdout is not None
        return self._process.stdout.fileno()

    def reply(self, call: str) -> Reply:
        assert self._process.stdout is not None
        try:
            return pickle.load(self._process.stdout)  # type: ignore[no-any-return]
        except (EOFError, pickle.UnpicklingError):
            return EnvFault(
                f"{call}() ended its process with status {self._process.wait()}. To see why, run it without "
                "env.subprocess and env.asynchronous."
            )

    def hang_up(self, seconds: float = CLOSING_SECONDS) -> None:
        """Asks the process to close its environment within that time, and does not wait."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        for stream in filter(None, (self._process.stdout, self._process.stdin)):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def close(self) -> None:
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(self._deadline - time.monotonic())
        self._process.kill()
        if self._guard is not None and self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the group has ended already
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._process.wait()

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the next read reports it
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _read(self, call: str) -> Any:
        if isinstance(reply := self.reply(call), EnvFault):
            raise reply
        return reply


def pickled(make: Callable[[], CheckedEnv]) -> bytes:
    try:
        return cloudpickle.dumps(make)  # type: ignore[no-any-return]
    except Exception as error:
        raise InputError(
            f"The factory cannot be sent to a subprocess ({describe(error)}). "
            "Build everything inside it, or turn env.subprocess and env.asynchronous off."
        ) from error


def made(recipe: bytes) -> CheckedEnv | EnvFault:
    try:
        return pickle.loads(recipe)()  # type: ignore[no-any-return]
    except ENV_ERRORS as error:
        return EnvFault(f"reset() has no environment in its subprocess: {describe(error)}")


def serve(requests: BinaryIO) -> None:
    # A scheduler sends SIGTERM to every process of a job, and the parent needs this one until it has saved.
    # A simulator would inherit SIG_IGN, and then its environment could not end it.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, lambda *_: None)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the environment prints must not mix with the replies
    with contextlib.suppress(EOFError, BrokenPipeError):
        if isinstance(env := made(pickle.load(requests)), EnvFault):
            pickle.dump(env, replies)
            replies.flush()
            return
        with contextlib.closing(env):
            while True:
                pickle.dump(answer(env, *pickle.load(requests)), replies)
                replies.flush()


def answer(env: CheckedEnv, call: str, argument: Any) -> Reply:
    try:
        if call == "reset":
            return env.reset(argument)
        env.send(argument)
        return env.receive()
    except EnvFault as fault:
        return fault
