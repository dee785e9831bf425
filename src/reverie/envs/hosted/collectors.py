"""Environments that each answer at their own pace, in processes that are replaced when they fail."""

import abc
import selectors
import time
from collections.abc import Callable
from typing import Any, Literal

from reverie.envs.hosted.checked import EnvFault, StepResult
from reverie.envs.hosted.worker import RemoteEnv, Reply
from reverie.errors import InputError, RunError, warn
from reverie.spaces.actions import Code
from reverie.spaces.data import Observation

MOST_FAILURES = 5  # in a row
RECOVERY_STEPS = 1_000  # of an episode, which end a row of failures as the episode's end does
MOST_LOCAL = 256  # each holds three of the 1,024 files that a process may usually have open

Call = Literal["reset", "step"]
Answer = Observation | StepResult | None  # None: the collector failed, and the one in its place waits for a reset
Recipe = Callable[[], Any]  # makes a `CheckedEnv`, or its like


class ShownFrame(Observation):
    given: tuple[Any, Any]


class Showing:
    """An environment whose frames also carry the observation and the mask as it gave them, for a rule to read."""

    def __init__(self, recipe: Recipe) -> None:
        self._env = recipe()
        self.send, self.close = self._env.send, self._env.close

    def reset(self, seed: int) -> Observation:
        return self._shown(self._env.reset(seed))

    def receive(self) -> StepResult:
        result = self._env.receive()
        return result._replace(frame=self._shown(result.frame))

    def _shown(self, frame: Observation) -> Observation:
        shown = ShownFrame(*frame)
        shown.given = self._env.given
        return shown


class Collectors(abc.ABC):
    """Each has at most one call under way."""

    def __init__(self, count: int, timeout: float) -> None:
        self.count, self._timeout = count, timeout
        self._calls: list[Call] = ["reset"] * count
        self._deadlines: dict[int, float] = {}  # of the calls that have begun, the earliest first
        self._failures = [0] * count

    def reset(self, index: int, seed: int) -> None:
        self._calls[index] = "reset"
        self._send(index, seed)

    def step(self, index: int, action: Code) -> None:
        self._calls[index] = "step"
        self._send(index, action)

    def answers(self) -> list[tuple[int, Answer]]:
        """Waits for at least one."""
        replies: dict[int, Reply] = {}
        while not replies:
            now, first = time.monotonic(), next(iter(self._deadlines.values()), None)
            replies = self._receive(None if first is None else max(first - now, 0))
            # By the time before listening, so that a pause of this process is never held against a collector.
            for index, deadline in self._deadlines.items():
                if deadline > now:
                    break
                replies.setdefault(index, self._overdue(index))
        return [(index, self._checked(index, reply)) for index, reply in replies.items()]

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _send(self, index: int, argument: Code) -> None:
        """Makes the collector's present call, and tells `_begin` when the collector has it."""

    @abc.abstractmethod
    def _receive(self, seconds: float | None) -> dict[int, Reply]:
        """All replies that have come, after waiting up to that long for the first."""

    @abc.abstractmethod
    def _replace(self, index: int) -> None: ...

    def _begin(self, index: int) -> None:
        self._deadlines[index] = time.monotonic() + self._timeout

    def _overdue(self, index: int) -> EnvFault:
        return EnvFault(
            f"{self._calls[index]}() gave no answer in {self._timeout:g} s. If it needs longer, raise env.timeout."
        )

    def _checked(self, index: int, reply: Reply) -> Answer:
        self._deadlines.pop(index, None)
        if not isinstance(reply, EnvFault):
            if isinstance(reply, StepResult) and (
                reply.terminated or reply.truncated or reply.frame.age == RECOVERY_STEPS
            ):
                self._failures[index] = 0
            return reply
        self._failures[index] += 1
        if self._failures[index] == MOST_FAILURES:
            raise RunError(f"A collector failed {MOST_FAILURES} times in a row. The last time, {reply}")
        warn(f"A collector was replaced, and its open episode does not count in the scores: {reply}")
        self._replace(index)
        return None


class LocalCollectors(Collectors):
    """Subprocesses of this one."""

    def __init__(self, recipe: Recipe, count: int, timeout: float) -> None:
        if count > MOST_LOCAL:
            raise InputError(
                f"These settings need {count:,} collectors, and one machine runs at most {MOST_LOCAL}. "
                "Lower env.num_envs or train.seeds, or put them on a cluster with --ray ADDRESS."
            )
        super().__init__(count, timeout)
        self._recipe, self._selector = recipe, selectors.DefaultSelector()
        self._processes: list[RemoteEnv] = []
        try:
            for _ in range(count):
                self._processes.append(RemoteEnv(recipe))
        except OSError as error:
            self.close()
            raise InputError(
                f"Only {len(self._processes)} of {count} collectors could be started ({error.strerror}). "
                "Lower env.num_envs, or raise this process's limits, as with `ulimit -n`."
            ) from error

    def close(self) -> None:
        self._selector.close()
        for process in self._processes:
            process.hang_up()  # so that they all use their time to close at once
        for process in self._processes:
            process.close()

    def _send(self, index: int, argument: Code) -> None:
        self._processes[index].ask(self._calls[index], argument)
        self._selector.register(self._processes[index], selectors.EVENT_READ, index)
        self._begin(index)

    def _receive(self, seconds: float | None) -> dict[int, Reply]:
        replies = {}
        for key, _ in self._selector.select(seconds):
            self._selector.unregister(key.fileobj)
            replies[key.data] = self._processes[key.data].reply(self._calls[key.data])
        return replies

    def _replace(self, index: int) -> None:
        process = self._processes[index]
        if process.fileno() in self._selector.get_map():  # it hangs, and the others should not wait for it to close
            self._selector.unregister(process)
            process.hang_up(seconds=0)
        process.close()
        self._processes[index] = RemoteEnv(self._recipe)
