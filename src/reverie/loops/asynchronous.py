"""The asynchronous loop: each environment is a stream that steps at its own pace, in a collector's process.

Collectors only step. This process chooses every action, so they need neither JAX nor the weights. It answers them
only as fast as it learns from them, which holds the ratio of updates to steps.
"""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from reverie.acting.player import Player
from reverie.envs.hosted.checked import StepResult
from reverie.envs.hosted.collectors import Answer, Collectors
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.source import EnvSource
from reverie.errors import InputError
from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.loop import STEPS_PER_CALL, StreamRollout
from reverie.loops.stream_learner import StreamLearner
from reverie.settings.config import RunConfig
from reverie.spaces.data import Observation
from reverie.storage.arrays import Arrays


class AsynchronousLoop:
    """All seeds collect at once."""

    collectors = 1

    def __init__(self, config: RunConfig, player: Player, source: EnvSource) -> None:
        if player.agent.collectors > 1:
            raise InputError(
                f"The {config.agent.kind} agent plays further environments in step with the others, so it cannot "
                "collect asynchronously. Use another preset, such as auto, or leave env.asynchronous out."
            )
        self.config, self.player = config, player
        self._programs = HostedPrograms(config, player)
        self.metric_names = self._programs.metric_names
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self._collectors = source.collectors(config.train.seeds * config.env.num_envs)
        self._seeds: list[_Seed] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        self._programs.compile(with_starter=True)
        for index, seed in enumerate(self.config.seeds):
            learner = StreamLearner.start(self.config, self._programs, seed, actors and actors[index])
            self._add(seed, learner, [0] * self.config.env.num_envs, failures=0)

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        """Truncates every open episode, since replaying one would take a slow simulator as long again."""
        self._programs.compile(with_starter=False)
        for seed, snapshot in zip(self.config.seeds, snapshots, strict=True):
            learner = StreamLearner.restore(self.config, self._programs, seed, snapshot, step)
            for stream in list(learner.streams.open):
                learner.streams.truncate(stream)
            self._add(seed, learner, np.asarray(snapshot["resets"]).tolist(), int(snapshot["failures"]))
        return [np.zeros(self.config.env.num_envs, bool) for _ in snapshots]  # that is expected, and needs no warning

    def advance(self, step: int, cycles: int) -> list[StreamRollout]:
        end = step + cycles * self.config.cycle
        while not all([seed.serve(end) for seed in self._seeds]):
            for index, answer in self._collectors.answers():
                own, stream = divmod(index, self.config.env.num_envs)
                self._seeds[own].inbox.append((stream, answer))
        return [seed.rollout() for seed in self._seeds]

    def actors(self) -> list[Any]:
        return [seed.learner.learner.actor() for seed in self._seeds]

    def snapshot(self) -> list[Arrays]:
        return [seed.snapshot() for seed in self._seeds]

    def _add(self, seed: int, learner: StreamLearner, resets: list[int], failures: int) -> None:
        lag = min(self.player.agent.acting_lag, 1)
        self._seeds.append(_Seed(self.config, seed, learner, self._collectors, resets, failures, lag))


class _Seed:
    """One seed's streams. Making it starts an episode in each."""

    def __init__(
        self,
        config: RunConfig,
        seed: int,
        learner: StreamLearner,
        collectors: Collectors,
        resets: list[int],
        failures: int,
        acting_lag: int,
    ) -> None:
        self._config, self._seed, self.learner, self._collectors = config, seed, learner, collectors
        self._resets, self._failures = resets, failures
        self._first = (seed - config.train.seed) * len(resets)  # of its collectors
        self._trail = acting_lag * config.cycle  # stored steps that the acting weights have not yet learned from
        self._unlearned = config.whole_cycles(config.warmup) - config.cycle  # steps that bring no update
        self._versions = [0] * len(resets)  # the steps behind the weights that chose each action under way
        self._lags = 0  # in steps, summed since the last rollout
        self.inbox: collections.deque[tuple[int, Answer]] = collections.deque()
        for stream in range(len(resets)):
            self._reset(stream)

    def serve(self, end: int) -> bool:
        """Takes answers up to step `end`, and says whether it got there. The others wait for the next call."""
        learner = self.learner
        while self.inbox and learner.steps < end:
            stream, answer = self.inbox.popleft()
            if answer is None:
                self._failures += 1
                learner.streams.truncate(stream)
                self._reset(stream)
            elif isinstance(answer, StepResult):
                learner.observe(stream, answer)
                self._lags += max(learner.stored, self._unlearned) - max(self._versions[stream], self._unlearned)
                if answer.terminated or answer.truncated:
                    self._reset(stream)
                else:
                    self._act(stream, answer.frame)
            else:
                self._act(stream, answer)
        learner.learn()  # last, so that the simulators work meanwhile
        return learner.steps == end

    def rollout(self) -> StreamRollout:
        train, lags, self._lags = self._config.train, self._lags, 0
        rollout = self.learner.rollout(self.learner.learner.take_sums())
        return rollout._replace(lags=lags * train.updates / train.every, failures=self._failures)

    def snapshot(self) -> Arrays:
        counts = {"resets": np.array(self._resets), "failures": np.array(self._failures)}
        return dict(self.learner.snapshot(self.learner.streams, self.learner.decisions)) | counts

    def _reset(self, stream: int) -> None:
        self._collectors.reset(self._first + stream, episode_seed("train", self._seed, stream, self._resets[stream]))
        self._resets[stream] += 1

    def _act(self, stream: int, frame: Observation) -> None:
        action = self.learner.act(stream, frame, self.learner.streams.open.get(stream))
        self._versions[stream] = self.learner.stored - self._trail
        self._collectors.step(self._first + stream, np.asarray(action).tolist())
