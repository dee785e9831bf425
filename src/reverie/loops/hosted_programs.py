"""The hosted loop's compiled programs, and the packed arrays that they work on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt

from reverie.acting.player import Player, PlayerState
from reverie.agents.protocol import Mode
from reverie.compiler import options
from reverie.compiler.devices import MAX_HOSTED_FLOPS, devices_for
from reverie.compiler.packing import Packing
from reverie.compiler.placing import on_device
from reverie.compiler.runtime import compile_programs, usable_cores
from reverie.envs.hosted.checked import StepResult
from reverie.loops.blocks import build_block
from reverie.loops.keys import Purpose, key_for
from reverie.loops.learning import LearnerState, MetricSums, metric_names, start_learner, store_and_update
from reverie.replay.stacks import select
from reverie.settings.config import RunConfig
from reverie.spaces.data import Observation


class HostedState(NamedTuple):
    """What a checkpoint keeps of one seed, besides its open episodes."""

    learner: LearnerState
    memory: PlayerState
    acting: Any  # the actor that collects the next cycle


class DeviceState(NamedTuple):
    """What stays on the device from one cycle's updates to the next."""

    settings: list[Array]
    seed: UInt[Array, ""]
    learner: LearnerState
    tally: MetricSums


class ActingState(NamedTuple):
    settings: list[Array]
    seed: UInt[Array, ""]
    actor: Any


@dataclass
class SeedState:
    """One seed's packed arrays."""

    resident: list[Array]
    acting: list[Array]
    next_acting: list[Array]  # from `resident`
    memory: list[Array]


class HostedPrograms:
    """`compile` makes `act` and `end_cycle` and the packings of their inputs, and chooses the seats' `device`."""

    def __init__(self, config: RunConfig, player: Player) -> None:
        self._config, self._player = config, player
        self.metric_names = metric_names(player.agent)
        self.block_shape = (config.cycle // config.env.num_envs, config.env.num_envs * player.agent.collectors)
        self._settings, self._rebuild = player.split()
        resident, memory = jax.eval_shape(self._first, self._settings, np.uint32(0))
        acting = jax.eval_shape(self._acting, resident)
        self.template = HostedState(resident.learner, memory, acting.actor)
        self._packing, self._acting_packing = Packing(resident), Packing(acting)
        self._memory_structure = jax.tree.structure(memory)

    def compile(self, with_starter: bool) -> None:
        spaces, (rows, envs) = self._player.spaces, self.block_shape
        starter = jax.jit(self._start).trace(self._settings, np.uint32(0))
        resident, actor, memory = starter.out_info
        frames = (spaces.blank((envs,)), np.int32(0), np.zeros(envs, bool) if self._config.atari.life_loss else None)
        self.frame_packing = Packing(frames)
        acting = jax.jit(self._act).trace(actor, memory, self.frame_packing.pack_host(frames))
        extra = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), acting.out_info[2])
        blank, count = spaces.blank(), rows * envs
        outcomes = [StepResult(blank, 0.0, False, False, ())] * count
        block = build_block([blank] * count, [0] * count, outcomes, [extra] * rows, self.block_shape)
        inputs = (block, np.zeros(2, np.int32))
        self.block_packing = Packing(inputs)
        ending = jax.jit(self._end_cycle, donate_argnums=0).trace(resident, self.block_packing.pack_host(inputs))
        [self.device] = devices_for(ending.jaxpr.jaxpr, 1, usable_cores(), MAX_HOSTED_FLOPS)
        with jax.default_device(self.device):
            lowered = [program.lower() for program in (acting, ending, starter)[: 2 + with_starter]]
        self.act, self.end_cycle, *self._starters = compile_programs(lowered)

    def first_seat(self, seed: int, actor: Any | None) -> SeedState:
        resident, acting, memory = self._starters[0](jax.device_get(self._settings), np.uint32(seed))
        if actor is None:
            return SeedState(resident, acting, acting, memory)
        agent, (state, replay) = self._player.agent, self._unpacked(resident).learner
        state = agent.with_actor(state, actor)
        memory = jax.tree.unflatten(self._memory_structure, memory)
        return self.seat(seed, HostedState(LearnerState(state, replay), memory, agent.actor(state)))

    def seat(self, seed: int, world: HostedState) -> SeedState:
        """Takes over the replay if it is on the device, and copies the rest."""
        # By way of the host, because one array may stand in several places, and each place needs its own.
        settings, state, actor = jax.tree.map(np.asarray, (self._settings, world.learner.agent, world.acting))
        resident = DeviceState(settings, jnp.uint32(seed), LearnerState(state, world.learner.replay), self._no_tally())
        latest = jax.tree.map(np.asarray, self._acting(resident))
        return SeedState(
            self._packing.pack_device(resident),
            self._acting_packing.pack_device(latest._replace(actor=actor)),
            self._acting_packing.pack_device(latest),
            [on_device(leaf) for leaf in jax.tree.leaves(world.memory)],
        )

    def world(self, seat: SeedState) -> HostedState:
        """Its large arrays are the seat's own."""
        actor = self._acting_packing.unpack([np.array(seat.acting[0]), *seat.acting[1:]]).actor
        memory = jax.tree.unflatten(self._memory_structure, seat.memory)
        return HostedState(self._unpacked(seat.resident).learner, memory, actor)

    def tally(self, seat: SeedState) -> MetricSums:
        return self._unpacked(seat.resident).tally

    def cut(self, replay: Any, which: Bool[np.ndarray, " envs"], final: Observation) -> Any:
        """The agent's `cut`, in place."""
        cut = options.jit(lambda *arguments: self._player.agent.cut(*arguments), donate_argnums=0)
        return cut(jax.tree.map(on_device, replay), which, final)

    def _unpacked(self, packed: list[Array]) -> DeviceState:
        return self._packing.unpack([np.array(packed[0]), *packed[1:]])  # type: ignore[no-any-return]

    def _no_tally(self) -> MetricSums:
        return MetricSums.start(len(self.metric_names))

    def _first(self, settings: list[Array], seed: UInt[Array, ""]) -> tuple[DeviceState, PlayerState]:
        player = self._rebuild(settings)
        resident = DeviceState(settings, seed, start_learner(player.agent, seed), self._no_tally())
        return resident, player.start(self.block_shape[1])

    def _acting(self, resident: DeviceState) -> ActingState:
        return ActingState(resident.settings, resident.seed, self._player.agent.actor(resident.learner.agent))

    def _packed_results(self, resident: DeviceState) -> tuple[list[Array], list[Array]]:
        # Copies, because acting goes on while the next updates overwrite the resident arrays.
        acting = jax.tree.map(jnp.copy, self._acting(resident))
        return self._packing.pack(resident), self._acting_packing.pack(acting)

    def _start(self, settings: list[Array], seed: UInt[Array, ""]) -> Any:
        resident, memory = self._first(settings, seed)
        return *self._packed_results(resident), jax.tree.leaves(memory)

    def _act(self, packed: list[Array], memory: Any, inputs: list[Array]) -> Any:
        settings, seed, actor = self._acting_packing.unpack(packed)
        frames, step, lives_lost = self.frame_packing.unpack(inputs)
        player, key = self._rebuild(settings), key_for(seed, Purpose.COLLECTING, step)
        memory = jax.tree.unflatten(self._memory_structure, memory)
        memory = memory if lives_lost is None else player.after_lost_lives(memory, lives_lost)
        decision, memory = player.act(actor, memory, frames, key, step, Mode.TRAIN)
        return decision.action, jax.tree.leaves(memory), decision.extras

    def _end_cycle(self, packed: list[Array], inputs: list[Array]) -> Any:
        settings, seed, learner, tally = self._packing.unpack(packed)
        block, (step, stretch_start) = self.block_packing.unpack(inputs)
        tally = select(step == stretch_start, self._no_tally(), tally)
        agent = self._rebuild(settings).agent
        learner, tally = store_and_update(agent, self._config, learner, tally, block, seed, step)
        return self._packed_results(DeviceState(settings, seed, learner, tally))
