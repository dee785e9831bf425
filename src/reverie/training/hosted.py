"""The hosted loop: Gymnasium steps in Python, with one compiled call to act and one to end each cycle.

A cycle's updates run on another thread while the next cycle is collected. Acting therefore always uses the
weights from one cycle earlier, whichever thread finishes first.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt

from reverie.agents.protocol import Mode
from reverie.envs.checked import Outcome
from reverie.envs.pool import HostedPool, OpenEpisodes, batch_frames
from reverie.envs.source import EnvSource
from reverie.replay.stacks import select
from reverie.spaces.data import Observation, Transition
from reverie.training.arrays import Arrays, filled, named, under, within
from reverie.training.config import RunConfig
from reverie.training.cycle import Learner, Tally, metric_names, start_learner, store_and_update
from reverie.training.keys import Purpose, key_for
from reverie.training.loop import STEPS_PER_CALL, Stretch
from reverie.training.packing import Packing
from reverie.training.player import Memory, Player
from reverie.training.runtime import compile_programs


class World(NamedTuple):
    """What a checkpoint keeps of one seed, besides its open episodes."""

    learner: Learner
    memory: Memory
    acting: Any  # the actor that collects the next cycle


class Resident(NamedTuple):
    """What stays on the device from one cycle's updates to the next."""

    settings: list[Array]
    seed: UInt[Array, ""]
    learner: Learner
    tally: Tally


class Acting(NamedTuple):
    settings: list[Array]
    seed: UInt[Array, ""]
    actor: Any


@dataclass
class Seat:
    """One seed's environments and packed arrays."""

    pool: HostedPool
    resident: list[Array]
    acting: list[Array]
    next_acting: list[Array]  # from `resident`
    memory: list[Array]


class HostedLoop:
    """Seeds take turns, each on its own copies of the environment."""

    def __init__(self, config: RunConfig, player: Player, source: EnvSource) -> None:
        self.config, self.player = config, player
        self.metric_names = metric_names(player.agent)
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self._shape = (config.cycle // config.env.num_envs, config.env.num_envs)
        self._settings, self._rebuild = player.split()
        resident, memory = jax.eval_shape(self._first, self._settings, np.uint32(0))
        acting = jax.eval_shape(self._acting, resident)
        self._template = World(resident.learner, memory, acting.actor)
        self._packing, self._acting_packing = Packing(resident), Packing(acting)
        self._memory_structure = jax.tree.structure(memory)
        self._pools = [HostedPool(source.copies(config.env.num_envs), seed) for seed in config.seeds]
        self._seats: list[Seat] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        starter = self._compile(with_starter=True)
        for index, pool in enumerate(self._pools):
            pool.start()
            resident, acting, memory = starter(self._settings, np.uint32(pool.seed))
            seat = Seat(pool, resident, acting, acting, memory)
            if actors is not None:
                (state, replay), memory, _ = self._world(seat)
                state = self.player.agent.with_actor(state, actors[index])
                seat = self._seat(pool, World(Learner(state, replay), memory, self.player.agent.actor(state)))
            self._seats.append(seat)

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        self._compile(with_starter=False)
        cut, losses = jax.jit(lambda *arguments: self.player.agent.cut(*arguments)), []
        for pool, snapshot in zip(self._pools, snapshots, strict=True):
            (state, replay), memory, acting = filled(self._template, snapshot)
            saved = within("envs", snapshot)
            frames = filled(self.player.spaces.blank(self._shape[1:]), within("frames", saved))
            lost = pool.restore(OpenEpisodes(saved["number"], saved["reward"], frames, saved["actions"]), step)
            if lost.any():
                replay = cut(replay, lost, frames)
            self._seats.append(self._seat(pool, World(Learner(state, replay), memory, acting)))
            losses.append(lost)
        return losses

    def advance(self, step: int, cycles: int) -> list[Stretch]:
        with ThreadPoolExecutor(1) as updater:
            return [self._advance_seat(seat, step, cycles, updater) for seat in self._seats]

    def actors(self) -> list[Any]:
        states = (self._world(seat).learner.agent for seat in self._seats)
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in states]

    def snapshot(self) -> list[Arrays]:
        return [named(self._world(seat)) | under("envs", named(seat.pool.open_episodes())) for seat in self._seats]

    def _advance_seat(self, seat: Seat, start: int, cycles: int, updater: ThreadPoolExecutor) -> Stretch:
        (rows, envs), cycle = self._shape, self.config.cycle
        buffers = self._frame_packing.buffers()
        actions, results = [], []
        updating: Future[Any] = Future()
        updating.set_result((seat.resident, seat.next_acting))
        for step in range(start, start + cycles * cycle, cycle):
            block, outcomes = self._collect(seat, step, buffers)
            inputs = self._block_packing.pack_host((block, np.array([step, start], np.int32)))
            actions.append(block.action)
            results += [(one.reward, one.terminated or one.truncated, *one.info) for one in outcomes]
            resident, seat.acting = updating.result()
            updating = updater.submit(self._end_cycle, resident, inputs)
        seat.resident, seat.next_acting = updating.result()
        table = np.array(results, float).reshape(cycles * rows, envs, -1)
        infos = table[..., 2:] if self.config.log.info_keys else None
        tally = self._packing.unpack([np.array(seat.resident[0]), *seat.resident[1:]]).tally
        return Stretch(table[..., 0], table[..., 1] > 0, np.concatenate(actions), infos, tally)

    def _collect(self, seat: Seat, step: int, buffers: Any) -> tuple[Transition, list[Outcome]]:
        pool, envs, (inputs, (shown, clock)) = seat.pool, self._shape[1], buffers
        frames: list[Observation] = []
        actions: list[int] = []
        outcomes: list[Outcome] = []
        extras = []
        for now in range(step, step + self.config.cycle, envs):
            frames += pool.frames
            _copy_frames(pool.frames, shown)
            clock[()] = now
            chosen, seat.memory, extra = self._act(seat.acting, seat.memory, inputs)
            actions += np.asarray(chosen).tolist()
            outcomes += pool.step(actions[-envs:], now)
            extras.append(extra)
        return self._block(frames, actions, outcomes, extras), outcomes

    def _block(
        self, frames: list[Observation], actions: list[int], outcomes: list[Outcome], extras: list[Any]
    ) -> Transition:
        following, rewards, terminated, truncated, _, life_lost = zip(*outcomes, strict=True)
        return Transition(
            observation=batch_frames(frames, self._shape),
            action=np.array(actions, np.int32).reshape(self._shape),
            reward=np.array(rewards, np.float32).reshape(self._shape),
            terminated=np.logical_or(terminated, life_lost).reshape(self._shape),
            truncated=np.array(truncated).reshape(self._shape),
            next_observation=batch_frames(following, self._shape),
            extras=None if extras[0] is None else jax.tree.map(lambda *rows: np.stack(rows), *extras),
        )

    def _first(self, settings: list[Array], seed: UInt[Array, ""]) -> tuple[Resident, Memory]:
        player, tally = self._rebuild(settings), Tally.start(len(self.metric_names))
        return Resident(settings, seed, start_learner(player.agent, seed), tally), player.start(self._shape[1])

    def _acting(self, resident: Resident) -> Acting:
        return Acting(resident.settings, resident.seed, self.player.agent.actor(resident.learner.agent))

    def _seat(self, pool: HostedPool, world: World) -> Seat:
        resident = Resident(self._settings, jnp.uint32(pool.seed), world.learner, Tally.start(len(self.metric_names)))
        resident = jax.tree.map(np.asarray, resident)
        latest = jax.tree.map(np.asarray, self._acting(resident))
        acting = latest._replace(actor=jax.tree.map(np.asarray, world.acting))
        packed = (self._packing.pack_host(resident), *map(self._acting_packing.pack_host, (acting, latest)))
        return Seat(pool, *jax.tree.map(jnp.array, (*packed, jax.tree.leaves(world.memory))))

    def _world(self, seat: Seat) -> World:
        resident, acting = jax.tree.map(np.asarray, (seat.resident, seat.acting))
        memory = jax.tree.unflatten(self._memory_structure, seat.memory)
        return World(self._packing.unpack(resident).learner, memory, self._acting_packing.unpack(acting).actor)

    def _compile(self, with_starter: bool) -> Any:
        """Compiles the two calls of a cycle, and returns the program that makes a seed's first arrays."""

        def packed_results(resident: Resident) -> tuple[list[Array], list[Array]]:
            # Copies, because acting goes on while the next updates overwrite the resident arrays.
            acting = jax.tree.map(jnp.copy, self._acting(resident))
            return self._packing.pack(resident), self._acting_packing.pack(acting)

        def start(settings: list[Array], seed: Array) -> Any:
            resident, memory = self._first(settings, seed)
            return *packed_results(resident), jax.tree.leaves(memory)

        def act(packed: list[Array], memory: Any, inputs: list[Array]) -> Any:
            settings, seed, actor = self._acting_packing.unpack(packed)
            frames, step = self._frame_packing.unpack(inputs)
            player, key = self._rebuild(settings), key_for(seed, Purpose.COLLECTING, step)
            memory = jax.tree.unflatten(self._memory_structure, memory)
            decision, memory = player.act(actor, memory, frames, key, step, Mode.TRAIN)
            return decision.action, jax.tree.leaves(memory), decision.extras

        def end_cycle(packed: list[Array], inputs: list[Array]) -> Any:
            settings, seed, learner, tally = self._packing.unpack(packed)
            block, (step, stretch_start) = self._block_packing.unpack(inputs)
            tally = select(step == stretch_start, Tally.start(len(self.metric_names)), tally)
            agent = self._rebuild(settings).agent
            learner, tally = store_and_update(agent, self.config, learner, tally, block, seed, step)
            return packed_results(Resident(settings, seed, learner, tally))

        starter = jax.jit(start).trace(self._settings, np.uint32(0))
        resident, actor, memory = starter.out_info
        frames = (self.player.spaces.blank(self._shape[1:]), np.int32(0))
        self._frame_packing = Packing(frames)
        acting = jax.jit(act).lower(actor, memory, self._frame_packing.pack_host(frames))
        extra = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), acting.out_info[2])
        blank, cycle = self.player.spaces.blank(), self.config.cycle
        outcomes = [Outcome(blank, 0.0, False, False, ())] * cycle
        block = (self._block([blank] * cycle, [0] * cycle, outcomes, [extra] * self._shape[0]), np.zeros(2, np.int32))
        self._block_packing = Packing(block)
        ending = jax.jit(end_cycle, donate_argnums=0).lower(resident, self._block_packing.pack_host(block))
        programs = compile_programs([acting, ending, *([starter.lower()] if with_starter else [])])
        self._act, self._end_cycle = programs[:2]
        return programs[-1] if with_starter else None


def _copy_frames(frames: Sequence[Observation], batch: Observation) -> None:
    for index, (vector, codes, images, mask, age) in enumerate(frames):
        batch.age[index] = age
        if vector is not None:
            batch.vector[index] = vector
        if codes is not None:
            batch.codes[index] = codes
        if mask is not None:
            batch.mask[index] = mask
        for number, image in enumerate(images):
            batch.images[number][index] = image
