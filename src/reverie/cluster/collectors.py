"""Collectors as Ray actors. Ray places and restarts them, and its object store brings them the user's code."""

import contextlib
import math
import queue
import time
import uuid
from concurrent.futures import Future
from typing import Any

import ray

from reverie.cluster.code import Code, install
from reverie.envs.hosted.checked import CheckedEnv, EnvFault
from reverie.envs.hosted.collectors import Call, Collectors, Recipe
from reverie.envs.hosted.worker import CLOSING_SECONDS, Reply, answer, made, pickled
from reverie.errors import InputError, warn
from reverie.spaces import actions

MOST_FOR_A_CPU = 64
PATIENCE_SECONDS = 60.0  # for a free CPU, before a collector shares a busy one
REASON_LENGTH = 300  # characters of an error of Ray's
# Ray's records of each call would cost about as much as the call.
_OPTIONS: dict[str, Any] = {"max_restarts": -1, "scheduling_strategy": "SPREAD", "enable_task_events": False}


class Collector:
    """The actor. It makes its environment in a call, and not in its constructor, so that a hang there is timed too."""

    def __init__(self) -> None:
        self._env: CheckedEnv | None = None
        self._process = uuid.uuid4()

    def arrive(self) -> uuid.UUID:
        """Answers once Ray has found it a place, with a name for its present process."""
        return self._process

    def open(self, bundle: tuple[Code, bytes], seed: int) -> Reply:
        install(bundle[0])
        if isinstance(env := made(bundle[1]), EnvFault):
            return env
        self._env = env
        return self.answer("reset", seed)

    def answer(self, call: Call, argument: actions.Code) -> Reply:
        if self._env is None:
            return EnvFault(f"{call}() found that its process had ended, perhaps with its node.")
        return answer(self._env, call, argument)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()


class RayCollectors(Collectors):
    def __init__(self, code: Code, recipe: Recipe, count: int, timeout: float, evaluates: bool) -> None:
        super().__init__(count, timeout)
        self._bundle = ray.put((code, pickled(recipe)))
        self._kind: Any = ray.remote(Collector)
        # Training pauses for an evaluation, which therefore needs no CPUs of its own.
        self._cpus = [0 if evaluates else _share_of_cpu(count)] * count
        self._actors: list[Any] = [self._kind.options(num_cpus=cpus, **_OPTIONS).remote() for cpus in self._cpus]
        self._processes: dict[int, uuid.UUID] = {}  # of the collectors that have an environment
        self._killed: set[uuid.UUID] = set()  # these may still answer for a moment
        self._arriving: dict[int, tuple[actions.Code, float]] = {}  # the seed of each one's reset, and since when
        self._unborn = set(range(count))  # these have never arrived
        self._futures: dict[Future[Any], int] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def close(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError, ConnectionError):  # the cluster may be gone
            closing = [actor.close.remote() for actor in self._actors]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
            for actor in self._actors:
                ray.kill(actor)

    def _send(self, index: int, argument: actions.Code) -> None:
        if index in self._processes:
            self._expect(index, self._actors[index].answer.remote(self._calls[index], argument))
            self._begin(index)
        else:
            self._arriving[index] = argument, time.monotonic()
            self._expect(index, self._actors[index].arrive.options(max_task_retries=-1).remote())

    def _receive(self, seconds: float | None) -> dict[int, Reply]:
        if self._arriving:
            seconds = min(self._place_overdue(), math.inf if seconds is None else seconds)
        try:
            done = [self._done.get(timeout=seconds)]
        except queue.Empty:
            return {}
        done += [self._done.get() for _ in range(self._done.qsize())]
        replies: dict[int, Reply] = {}
        for future in done:
            if (index := self._futures.pop(future, None)) is None:  # of a collector that was replaced
                continue
            arrival = self._arriving.pop(index, None)
            if (error := future.exception()) is not None:
                self._processes.pop(index, None)  # Ray restarts it
                replies[index] = EnvFault(f"{self._calls[index]}() lost its process. Ray says: {_reason(error)}")
            elif arrival is None:
                replies[index] = future.result()
            elif future.result() in self._killed:
                self._send(index, arrival[0])
            else:
                self._open(index, future.result(), arrival[0])
        return replies

    def _open(self, index: int, process: uuid.UUID, seed: actions.Code) -> None:
        self._processes[index] = process
        self._expect(index, self._actors[index].open.remote(self._bundle, seed))
        self._begin(index)
        if index in self._unborn:
            # A node starts its processes one after another, so the others may hold a CPU and only await their turn.
            self._unborn.remove(index)
            self._arriving = {own: (first, time.monotonic()) for own, (first, _) in self._arriving.items()}

    def _replace(self, index: int) -> None:
        if (process := self._processes.pop(index, None)) is None:
            return
        if not self._forget(index):  # it does not hang, and can still close its environment
            ray.wait([self._actors[index].close.remote()], timeout=CLOSING_SECONDS)
        self._killed.add(process)
        ray.kill(self._actors[index], no_restart=False)

    def _place_overdue(self) -> float:
        """Lets collectors that find no free CPU do without one. Returns the time until it is worth asking again."""
        now = time.monotonic()
        for index, (seed, since) in list(self._arriving.items()):
            if now - since < PATIENCE_SECONDS:
                continue
            self._arriving[index] = seed, now
            if not ray.cluster_resources().get("CPU"):
                warn("The cluster has no CPU for the collectors. The run waits for a node to join.")
            elif self._cpus[index] > ray.available_resources().get("CPU", 0):
                warn("Some collectors found no free CPU on the cluster, and now share those that are busy.")
                self._forget(index)
                ray.kill(self._actors[index])
                self._cpus[index], self._actors[index] = 0, self._kind.options(num_cpus=0, **_OPTIONS).remote()
                self._send(index, seed)
        return max(0, min(since for _, since in self._arriving.values()) + PATIENCE_SECONDS - now)

    def _forget(self, index: int) -> bool:
        """Drops the collector's call, and says whether one was under way."""
        before, self._futures = self._futures, {future: own for future, own in self._futures.items() if own != index}
        return len(self._futures) < len(before)

    def _expect(self, index: int, reference: Any) -> None:
        # Not `ray.wait`, which takes longer the more collectors there are.
        future = reference.future()
        self._futures[future] = index
        future.add_done_callback(self._done.put)


def _share_of_cpu(count: int) -> float:
    """A CPU each if that many are free, and else an equal part of one: a simulator often only waits."""
    cpus = int(ray.available_resources().get("CPU", 0)) or int(ray.cluster_resources().get("CPU", 0))
    if not cpus:  # the cluster has yet to grow
        return 1
    if count > MOST_FOR_A_CPU * cpus:
        raise InputError(
            f"These settings need {count:,} collectors, and the cluster's {cpus:,} free CPU(s) take at most "
            f"{MOST_FOR_A_CPU} each. Lower env.num_envs or train.seeds, or add nodes."
        )
    return math.floor(1e4 / math.ceil(count / cpus)) / 1e4  # Ray counts in ten-thousandths


def _reason(error: BaseException) -> str:
    return " ".join(str(error).split())[-REASON_LENGTH:]
