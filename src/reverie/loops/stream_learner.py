"""One seed's learner for streams that advance apart: it acts in each, and learns from their steps as they come."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from reverie.envs.hosted.checked import StepResult
from reverie.errors import RunError
from reverie.loops.blocks import copy_frames, copy_steps
from reverie.loops.hosted_learner import HostedLearner
from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.learning import MetricSums
from reverie.loops.loop import StreamEpisode, StreamRollout
from reverie.loops.stream_arrays import streams_as_arrays, streams_from_arrays
from reverie.loops.streams import Acted, Stream, Streams
from reverie.settings.config import MAX_STEPS, RunConfig
from reverie.spaces.data import Observation
from reverie.storage.arrays import Arrays, filled, named, under, within


class StreamLearner:
    def __init__(
        self, config: RunConfig, programs: HostedPrograms, learner: HostedLearner, first_memory: list[Array]
    ) -> None:
        self._config, self._programs, self.learner, self._first_memory = config, programs, learner, first_memory
        self.streams = Streams({}, [])
        self.steps = 0  # observed
        self.decisions, self.stored = 0, 0  # actions chosen, and steps handed to the learner
        self._episodes: list[StreamEpisode] = []
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        with jax.default_device(programs.device):
            self._inputs, (self._shown, self._clock, self._life_lost) = programs.frame_packing.buffers()

    @classmethod
    def start(cls, config: RunConfig, programs: HostedPrograms, seed: int, actor: Any | None) -> "StreamLearner":
        return cls(config, programs, *HostedLearner.start(programs, seed, actor))

    @classmethod
    def restore(
        cls, config: RunConfig, programs: HostedPrograms, seed: int, snapshot: Arrays, step: int
    ) -> "StreamLearner":
        state, memory, acting = filled(programs.template, snapshot)
        self = cls(
            config, programs, HostedLearner.restore(programs, seed, state, acting), programs.memory_on_device(memory)
        )
        self.streams = streams_from_arrays(within("streams", snapshot), programs)
        self.steps, self.decisions, self.stored = step, int(snapshot["decisions"]), int(snapshot["stored"])
        return self

    def act(self, number: int, frame: Observation, goes_on: Stream | None) -> Any:
        """The action's code. `goes_on` is the episode that stands at `frame`, unless a new one begins."""
        copy_frames([frame], self._shown)
        self._clock[0], self._clock[1] = min(self.steps, MAX_STEPS), self.decisions % MAX_STEPS
        if self._life_lost is not None:
            self._life_lost[0] = bool(goes_on and goes_on.newest and goes_on.newest.terminated)
        memory = self._first_memory if goes_on is None else goes_on.memory
        chosen, memory, extras = self._programs.act(self.learner.acting, memory, self._inputs)
        action = np.array(chosen)[0] if self._programs.player.spaces.actions.factored else np.asarray(chosen).item()
        self.streams.act(number, Acted(frame, action, extras, memory), self._first_memory)
        self.decisions += 1
        return action

    def observe(self, number: int, result: StepResult, has_mask: bool = True) -> None:
        episode = self.streams.open[number]
        assert episode.acted is not None
        self.streams.observe(number, result, has_mask)
        self.steps += 1
        self._actions.append(episode.acted.action)
        self._rewards.append(result.reward)
        if result.terminated or result.truncated:
            total = episode.total_reward + result.reward
            self._episodes.append(StreamEpisode(self.steps, number, total, result.frame.age, result.info))

    @property
    def has_block(self) -> bool:
        return len(self.streams.ready) >= self._config.cycle

    def learn(self) -> None:
        """Hands over each full block. Each waits for the updates of the one before."""
        cycle, ready = self._config.cycle, self.streams.ready
        while self.has_block:
            if (self.stored + cycle) * self._config.train.updates > MAX_STEPS:
                raise RunError("The run has reached its limit of steps. Start a new one with train.init_from.")
            copy_steps(ready[:cycle], self.learner.block)
            self.learner.learn_block(self.stored)
            del ready[:cycle]
            self.stored += cycle

    def rollout(self, sums: MetricSums) -> StreamRollout:
        """What has happened since the last call."""
        rollout = StreamRollout(self.steps, self._episodes, np.array(self._actions, int), np.array(self._rewards), sums)
        self._episodes, self._actions, self._rewards = [], [], []
        return rollout

    def snapshot(self, streams: Streams, decisions: int) -> Arrays:
        """With the streams as they stood after that many decisions."""
        counts = {"decisions": np.array(decisions), "stored": np.array(self.stored)}
        return named(self.learner.state(self._first_memory)) | under("streams", streams_as_arrays(streams)) | counts
