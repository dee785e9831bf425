"""A checked environment in a process of its own.

The process is started afresh: a fork would inherit JAX's threads, and `multiprocessing`'s spawn would run the
user's script again. It talks over its standard streams, and ends when they close.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from reverie.envs.checked import CheckedEnv, EnvFault, Outcome
from reverie.errors import InputError, describe
from reverie.spaces.data import Observation

_BOOT = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import reverie.envs.worker as w; w.serve()"


class RemoteEnv:
    def __init__(self, make: Callable[[], CheckedEnv]) -> None:
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise InputError(
                f"The factory cannot be sent to a subprocess ({describe(error)}). "
                "Build everything inside it, or turn env.subprocess off."
            ) from error
        # In a session of its own, Ctrl-C reaches only the parent, which saves first.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._write(sys.path)
        self._write(recipe)

    def reset(self, seed: int) -> Observation:
        self._write(("reset", seed))
        return self._read("reset()")  # type: ignore[no-any-return]

    def send(self, action: int) -> None:
        self._write(("step", action))

    def receive(self) -> Outcome:
        return self._read("step()")  # type: ignore[no-any-return]

    def close(self) -> None:
        try:
            self._process.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the next read reports it
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _read(self, call: str) -> Any:
        assert self._process.stdout is not None
        try:
            reply = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise EnvFault(
                f"{call} ended its process with status {self._process.wait()}. Turn env.subprocess off to see why."
            ) from None
        if isinstance(reply, EnvFault):
            raise reply
        return reply


def serve() -> None:
    # A scheduler sends SIGTERM to every process of a job, and the parent needs this one until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the environment prints must not mix with the replies
    with contextlib.suppress(EOFError, BrokenPipeError):
        recipe = pickle.load(requests)
        try:
            env = pickle.loads(recipe)()
        except Exception as error:
            pickle.dump(EnvFault(f"reset() has no environment in its subprocess: {describe(error)}"), replies)
            replies.flush()
            return
        with contextlib.closing(env):
            while True:
                pickle.dump(_answer(env, *pickle.load(requests)), replies)
                replies.flush()


def _answer(env: CheckedEnv, call: str, argument: int) -> Observation | Outcome | EnvFault:
    try:
        if call == "reset":
            return env.reset(argument)
        env.send(argument)
        return env.receive()
    except EnvFault as fault:
        return fault
