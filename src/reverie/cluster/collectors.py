"""Collectors as Ray actors. Ray places and restarts them, and its object store brings them the user's code."""

import contextlib
import math
import queue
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
PATIENCE_SECONDS = 60.0  # with no collector at work, before the run says why it waits
REASON_LENGTH = 300  # characters of an error of Ray's


class Collector:
    """The actor. It makes its environment in a call, and not in its constructor, so that a hang there is timed too."""

    _env: CheckedEnv | None = None

    def arrive(self) -> None:
        """Answers once Ray has found it a place."""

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
        # Training pauses for an evaluation, which therefore needs no CPUs of its own.
        cpus = 0 if evaluates else _share_of_cpu(count)
        # Ray's records of each call would cost about as much as the call.
        options: dict[str, Any] = {"max_restarts": -1, "scheduling_strategy": "SPREAD", "enable_task_events": False}
        kind: Any = ray.remote(Collector).options(num_cpus=cpus, **options)
        self._actors = [kind.remote() for _ in range(count)]
        self._new = set(range(count))  # with no environment yet
        self._seeds: dict[int, actions.Code] = {}  # of the resets that wait for their collector to arrive
        self._futures: dict[Future[Any], int] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def close(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError, ConnectionError):  # the cluster may be gone
            closing = [actor.close.remote() for actor in self._actors]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
            for actor in self._actors:
                ray.kill(actor)

    def _send(self, index: int, argument: actions.Code) -> None:
        if index in self._new:
            self._seeds[index] = argument
            self._expect(index, self._actors[index].arrive.options(max_task_retries=-1).remote())
        else:
            self._expect(index, self._actors[index].answer.remote(self._calls[index], argument))
            self._begin(index)

    def _receive(self, seconds: float | None) -> dict[int, Reply]:
        try:
            done = [self._done.get(timeout=PATIENCE_SECONDS if seconds is None else seconds)]
        except queue.Empty:
            if seconds is None:
                warn("No collector has found a place on the cluster. The run waits for a free CPU, or a new node.")
            return {}
        done += [self._done.get() for _ in range(self._done.qsize())]
        replies: dict[int, Reply] = {}
        for future in done:
            if (index := self._futures.pop(future, None)) is None:  # of a collector that was replaced
                continue
            seed = self._seeds.pop(index, None)
            if (error := future.exception()) is not None:
                replies[index] = EnvFault(f"{self._calls[index]}() lost its process. Ray says: {_reason(error)}")
            elif seed is None:
                replies[index] = future.result()
            else:
                self._new.remove(index)
                self._expect(index, self._actors[index].open.remote(self._bundle, seed))
                self._begin(index)
        return replies

    def _replace(self, index: int) -> None:
        self._futures = {future: own for future, own in self._futures.items() if own != index}
        self._new.add(index)
        ray.kill(self._actors[index], no_restart=False)

    def _expect(self, index: int, reference: Any) -> None:
        # Not `ray.wait`, which takes longer the more collectors there are.
        future = reference.future()
        self._futures[future] = index
        future.add_done_callback(self._done.put)


def _share_of_cpu(count: int) -> float:
    """A CPU each if that many are free, and else an equal part of one: a simulator often only waits."""
    cpus = int(ray.available_resources().get("CPU", 0))
    if not cpus:  # the cluster is busy, or has yet to grow
        return 1
    if count > MOST_FOR_A_CPU * cpus:
        raise InputError(
            f"These settings need {count:,} collectors, and the cluster's {cpus:,} free CPU(s) take at most "
            f"{MOST_FOR_A_CPU} each. Lower env.num_envs or train.seeds, or add nodes."
        )
    return math.floor(1e4 / math.ceil(count / cpus)) / 1e4  # Ray counts in ten-thousandths


def _reason(error: BaseException) -> str:
    return " ".join(str(error).split())[-REASON_LENGTH:]
