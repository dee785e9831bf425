"""The hosted loop: Gymnasium steps in Python, with one compiled call to act and one to end each cycle.

A cycle's updates run on another thread while the next cycle is collected. Acting therefore always uses the
weights from one cycle earlier, whichever thread finishes first.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from reverie.acting.player import Player
from reverie.envs.hosted.checked import StepResult
from reverie.envs.hosted.pool import FinishedEpisodes, HostedPool, OpenEpisodes
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.source import EnvSource
from reverie.loops.blocks import build_block, copy_frames
from reverie.loops.hosted_programs import HostedPrograms, HostedState, SeedState
from reverie.loops.learning import LearnerState
from reverie.loops.loop import STEPS_PER_CALL, Rollout
from reverie.settings.config import RunConfig
from reverie.spaces.data import Observation, Transition
from reverie.storage.arrays import Arrays, filled, loaded, named, under, within


class HostedLoop:
    """Seeds take turns, each on its own copies of the environment."""

    def __init__(self, config: RunConfig, player: Player, source: EnvSource) -> None:
        self.config, self.player = config, player
        self._programs = HostedPrograms(config, player)
        self.metric_names = self._programs.metric_names
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self.collectors, self._copies = player.agent.collectors, self._programs.block_shape[1]
        may_carry_state = not source.resolved.is_stock
        self._pools = [HostedPool(source.instances(self._copies), seed, may_carry_state) for seed in config.seeds]
        self._seats: list[SeedState] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        self._programs.compile(with_starter=True)
        for index, pool in enumerate(self._pools):
            pool.start()
            restore_generators()
            with jax.default_device(self._programs.device):
                self._seats.append(self._programs.first_seat(pool.seed, None if actors is None else actors[index]))

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        programs, losses = self._programs, []
        programs.compile(with_starter=False)
        for pool, snapshot in zip(self._pools, snapshots, strict=True):
            (state, replay), memory, acting = filled(programs.template, snapshot)
            saved = loaded(within("envs", snapshot))
            frames = filled(self.player.spaces.blank((self._copies,)), within("frames", saved))
            logged, last = saved.get("logged", frames.age), within("finished", saved)  # format 1 has neither
            episodes = OpenEpisodes(saved["number"], saved["reward"], frames, saved["actions"], logged)
            lost = pool.restore(episodes, FinishedEpisodes(**last) if last else None, step)
            restore_generators()
            with jax.default_device(programs.device):
                replay = programs.cut(replay, lost, frames) if lost.any() else replay
                self._seats.append(programs.seat(pool.seed, HostedState(LearnerState(state, replay), memory, acting)))
            losses.append(lost[: self.config.env.num_envs])
        return losses

    def advance(self, step: int, cycles: int) -> list[Rollout]:
        with ThreadPoolExecutor(1) as updater:
            pairs = zip(self._pools, self._seats, strict=True)
            return [self._advance_seed(pool, seat, step, cycles, updater) for pool, seat in pairs]

    def actors(self) -> list[Any]:
        states = (self._programs.world(seat).learner.agent for seat in self._seats)
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in states]

    def snapshot(self) -> list[Arrays]:
        return [
            named(self._programs.world(seat))
            | under("envs", named(pool.open_episodes()))
            | under("envs/finished", named(pool.finished_episodes()))
            for pool, seat in zip(self._pools, self._seats, strict=True)
        ]

    def _advance_seed(
        self, pool: HostedPool, seat: SeedState, start: int, cycles: int, updater: ThreadPoolExecutor
    ) -> Rollout:
        programs, cycle = self._programs, self.config.cycle
        with jax.default_device(programs.device):
            buffers = programs.frame_packing.buffers()
        actions, results = [], []
        updating: Future[Any] = Future()
        updating.set_result((seat.resident, seat.next_acting))
        for step in range(start, start + cycles * cycle, cycle):
            block, outcomes = self._collect(pool, seat, step, buffers)
            inputs = programs.block_packing.pack_host((block, np.array([step, start], np.int32)))
            actions.append(block.action)
            results += [(one.reward, one.terminated or one.truncated, *one.info) for one in outcomes]
            resident, seat.acting = updating.result()
            updating = updater.submit(programs.end_cycle, resident, inputs)
        restore_generators()
        seat.resident, seat.next_acting = updating.result()
        envs = self.config.env.num_envs
        table = np.array(results, float).reshape(cycles * cycle // envs, self._copies, -1)[:, :envs]
        infos, taken = table[..., 2:] if self.config.log.info_keys else None, np.concatenate(actions)[:, :envs]
        return Rollout(table[..., 0], table[..., 1] > 0, taken, infos, programs.tally(seat))

    def _collect(
        self, pool: HostedPool, seat: SeedState, step: int, buffers: Any
    ) -> tuple[Transition, list[StepResult]]:
        act, shape, (inputs, (shown, clock, lives_lost)) = self._programs.act, self._programs.block_shape, buffers
        frames: list[Observation] = []
        actions: list[int] = []
        outcomes: list[StepResult] = []
        extras = []
        for now in range(step, step + self.config.cycle, self.config.env.num_envs):
            frames += pool.frames
            copy_frames(pool.frames, shown)
            clock[()] = now
            if lives_lost is not None:
                lives_lost[:] = pool.lives_lost
            chosen, seat.memory, extra = act(seat.acting, seat.memory, inputs)
            actions += np.asarray(chosen).tolist()
            outcomes += pool.step(actions[-self._copies :], now)
            extras.append(extra)
        return build_block(frames, actions, outcomes, extras, shape), outcomes
