"""The hosted loop: Gymnasium steps in Python, with one compiled call to act and one to end each cycle."""

from collections.abc import Sequence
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


class Resident(NamedTuple):
    """What stays on the device from one cycle to the next."""

    settings: list[Array]
    seed: UInt[Array, ""]
    learner: Learner
    tally: Tally


@dataclass
class Seat:
    """One seed's environments and arrays."""

    pool: HostedPool
    resident: list[Array]  # packed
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
        self._template, self._packing = World(resident.learner, memory), Packing(resident)
        self._memory_structure = jax.tree.structure(memory)
        self._pools = [HostedPool(source.copies(config.env.num_envs), seed) for seed in config.seeds]
        self._seats: list[Seat] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        starter = self._compile(with_starter=True)
        for index, pool in enumerate(self._pools):
            pool.start()
            seat = Seat(pool, *starter(self._settings, np.uint32(pool.seed)))
            if actors is not None:
                (state, replay), memory = self._world(seat)
                state = self.player.agent.with_actor(state, actors[index])
                seat = self._seat(pool, World(Learner(state, replay), memory))
            self._seats.append(seat)

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        self._compile(with_starter=False)
        cut, losses = jax.jit(lambda *arguments: self.player.agent.cut(*arguments)), []
        for pool, snapshot in zip(self._pools, snapshots, strict=True):
            (state, replay), memory = filled(self._template, snapshot)
            saved = within("envs", snapshot)
            frames = filled(self.player.spaces.blank(self._shape[1:]), within("frames", saved))
            lost = pool.restore(OpenEpisodes(saved["number"], saved["reward"], frames, saved["actions"]), step)
            if lost.any():
                replay = cut(replay, lost, frames)
            self._seats.append(self._seat(pool, World(Learner(state, replay), memory)))
            losses.append(lost)
        return losses

    def advance(self, step: int, cycles: int) -> list[Stretch]:
        return [self._advance_seat(seat, step, cycles) for seat in self._seats]

    def actors(self) -> list[Any]:
        states = (self._world(seat).learner.agent for seat in self._seats)
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in states]

    def snapshot(self) -> list[Arrays]:
        return [named(self._world(seat)) | under("envs", named(seat.pool.open_episodes())) for seat in self._seats]

    def _advance_seat(self, seat: Seat, start: int, cycles: int) -> Stretch:
        (rows, envs), pool, cycle = self._shape, seat.pool, self.config.cycle
        act_inputs, (shown, clock) = self._frame_packing.buffers()
        actions: list[int] = []
        results: list[Any] = []
        for step in range(start, start + cycles * cycle, cycle):
            frames: list[Observation] = []
            outcomes: list[Outcome] = []
            extras = []
            for now in range(step, step + cycle, envs):
                frames += pool.frames
                _copy_frames(pool.frames, shown)
                clock[()] = now
                chosen, seat.memory, extra = self._act(seat.resident, seat.memory, act_inputs)
                actions += np.asarray(chosen).tolist()
                outcomes += pool.step(actions[-envs:], now)
                extras.append(extra)
            block = self._block(frames, actions[-cycle:], outcomes, extras)
            inputs = self._block_packing.pack_host((block, np.array([step, start], np.int32)))
            seat.resident = self._end_cycle(seat.resident, inputs)
            results += [(one.reward, one.terminated or one.truncated, *one.info) for one in outcomes]
        table = np.array(results, float).reshape(cycles * rows, envs, -1)
        infos = table[..., 2:] if self.config.log.info_keys else None
        tally = self._packing.unpack([np.array(seat.resident[0]), *seat.resident[1:]]).tally
        return Stretch(table[..., 0], table[..., 1] > 0, np.reshape(actions, (-1, envs)), infos, tally)

    def _block(
        self, frames: list[Observation], actions: list[int], outcomes: list[Outcome], extras: list[Any]
    ) -> Transition:
        following, rewards, terminated, truncated, _ = zip(*outcomes, strict=True)
        return Transition(
            observation=batch_frames(frames, self._shape),
            action=np.array(actions, np.int32).reshape(self._shape),
            reward=np.array(rewards, np.float32).reshape(self._shape),
            terminated=np.array(terminated).reshape(self._shape),
            truncated=np.array(truncated).reshape(self._shape),
            next_observation=batch_frames(following, self._shape),
            extras=None if extras[0] is None else jax.tree.map(lambda *rows: np.stack(rows), *extras),
        )

    def _first(self, settings: list[Array], seed: UInt[Array, ""]) -> tuple[Resident, Memory]:
        player, tally = self._rebuild(settings), Tally.start(len(self.metric_names))
        return Resident(settings, seed, start_learner(player.agent, seed), tally), player.start(self._shape[1])

    def _seat(self, pool: HostedPool, world: World) -> Seat:
        resident = Resident(self._settings, jnp.uint32(pool.seed), world.learner, Tally.start(len(self.metric_names)))
        packed = self._packing.pack_host(jax.tree.map(np.asarray, resident))
        return Seat(pool, *jax.tree.map(jnp.array, (packed, jax.tree.leaves(world.memory))))

    def _world(self, seat: Seat) -> World:
        learner = self._packing.unpack([np.asarray(array) for array in seat.resident]).learner
        return World(learner, jax.tree.unflatten(self._memory_structure, seat.memory))

    def _compile(self, with_starter: bool) -> Any:
        """Compiles the two calls of a cycle, and returns the program that makes a seed's first arrays."""

        def start(settings: list[Array], seed: Array) -> Any:
            resident, memory = self._first(settings, seed)
            return self._packing.pack(resident), jax.tree.leaves(memory)

        def act(packed: list[Array], memory: Any, inputs: list[Array]) -> Any:
            resident, (frames, step) = self._packing.unpack(packed), self._frame_packing.unpack(inputs)
            player, key = self._rebuild(resident.settings), key_for(resident.seed, Purpose.COLLECTING, step)
            actor, memory = player.agent.actor(resident.learner.agent), self._memory_structure.unflatten(memory)
            decision, memory = player.act(actor, memory, frames, key, step, Mode.TRAIN)
            return decision.action, jax.tree.leaves(memory), decision.extras

        def end_cycle(packed: list[Array], inputs: list[Array]) -> list[Array]:
            settings, seed, learner, tally = self._packing.unpack(packed)
            block, (step, stretch_start) = self._block_packing.unpack(inputs)
            tally = select(step == stretch_start, Tally.start(len(self.metric_names)), tally)
            agent = self._rebuild(settings).agent
            learner, tally = store_and_update(agent, self.config, learner, tally, block, seed, step)
            return self._packing.pack(Resident(settings, seed, learner, tally))

        starter = jax.jit(start).trace(self._settings, np.uint32(0))
        resident, memory = starter.out_info
        frames = (self.player.spaces.blank(self._shape[1:]), np.int32(0))
        self._frame_packing = Packing(frames)
        acting = jax.jit(act).lower(resident, memory, self._frame_packing.pack_host(frames))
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
