"""The hosted loop: Gymnasium steps in Python, while compiled programs choose the actions and end each cycle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Bool

from reverie.acting.player import Player
from reverie.envs.hosted.pool import FinishedEpisodes, OpenEpisodes
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.source import EnvSource, Pool
from reverie.loops.hosted_collector import HostedCollector
from reverie.loops.hosted_learner import HostedLearner
from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.learning import LearnerState
from reverie.loops.loop import STEPS_PER_CALL, Rollout
from reverie.settings.config import RunConfig
from reverie.storage.arrays import Arrays, filled, loaded, named, under, within


@dataclass
class SeedState:
    pool: Pool
    learner: HostedLearner
    memory: list[Array]


class HostedLoop:
    """Seeds take turns, each on its own instances of the environment."""

    collector_kind = HostedCollector

    def __init__(self, config: RunConfig, player: Player, source: EnvSource) -> None:
        self.config, self.player = config, player
        self._programs = HostedPrograms(config, player)
        self.metric_names = self._programs.metric_names
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self.collectors, self._envs = player.agent.collectors, self._programs.block_shape[1]
        self._pools = [source.pool(self.collectors, config.env.num_envs, seed) for seed in config.seeds]
        self._seeds: list[SeedState] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        self._compile(with_starter=True)
        for index, pool in enumerate(self._pools):
            pool.start()
            restore_generators()
            actor = None if actors is None else actors[index]
            self._seeds.append(SeedState(pool, *HostedLearner.start(self._programs, pool.seed, actor)))

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        programs, losses = self._programs, []
        self._compile(with_starter=False)
        for pool, snapshot in zip(self._pools, snapshots, strict=True):
            (state, replay), memory, acting = filled(programs.template, snapshot)
            saved = loaded(within("envs", snapshot))
            frames = filled(self.player.spaces.blank((self._envs,)), within("frames", saved))
            episodes = OpenEpisodes(saved["number"], saved["reward"], frames, saved["actions"], saved["logged"])
            lost = pool.restore(episodes, FinishedEpisodes(**within("finished", saved)), step)
            restore_generators()
            replay = programs.cut(replay, lost, frames) if lost.any() else replay
            learner = HostedLearner.restore(programs, pool.seed, LearnerState(state, replay), acting)
            self._seeds.append(SeedState(pool, learner, programs.memory_on_device(memory)))
            losses.append(lost[: self.config.env.num_envs])
        return losses

    def advance(self, step: int, cycles: int) -> list[Rollout]:
        return [self._advance_seed(seed, step, cycles) for seed in self._seeds]

    def actors(self) -> list[Any]:
        return [seed.learner.actor() for seed in self._seeds]

    def snapshot(self) -> list[Arrays]:
        return [
            named(seed.learner.state(seed.memory))
            | under("envs", named(seed.pool.open_episodes()))
            | under("envs/finished", named(seed.pool.finished_episodes()))
            for seed in self._seeds
        ]

    def _compile(self, with_starter: bool) -> None:
        self._programs.compile(with_starter, self.collector_kind.may_ask_host)
        self._collector = self.collector_kind(self._programs, self.config.env.num_envs)

    def _advance_seed(self, seed: SeedState, start: int, cycles: int) -> Rollout:
        cycle, collect, learner = self.config.cycle, self._collector.collect, seed.learner
        actions, results = [], []
        for step in range(start, start + cycles * cycle, cycle):
            chosen, outcomes, seed.memory = collect(seed.pool, learner.acting, seed.memory, step, learner.block)
            actions += chosen
            results += [(one.reward, one.terminated or one.truncated, *one.info) for one in outcomes]
            learner.learn_block(step)
        restore_generators()
        envs = self.config.env.num_envs
        table = np.array(results, float).reshape(cycles * cycle // envs, self._envs, -1)[:, :envs]
        taken = np.array(actions, np.int32).reshape(len(table), self._envs, -1)[:, :envs]
        infos = table[..., 2:] if self.config.log.info_keys else None
        return Rollout(table[..., 0], table[..., 1] > 0, taken, infos, learner.take_sums())
