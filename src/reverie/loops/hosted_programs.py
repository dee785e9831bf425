"""The compiled programs for collectors that run in Python, and the packed arrays that they work on."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt

from reverie.acting.player import Player, PlayerState
from reverie.agents.protocol import Mode
from reverie.compiler import backend, options
from reverie.compiler.devices import background_device, devices_for
from reverie.compiler.host_calls import ask_until_refused, should_ask_host
from reverie.compiler.packing import Packing
from reverie.compiler.placing import on_device
from reverie.compiler.runtime import compile_programs, usable_cores
from reverie.loops.keys import Purpose, key_for
from reverie.loops.learning import LearnerState, MetricSums, is_warm, metric_names, start_learner, store_and_update
from reverie.replay.stacks import select
from reverie.settings.config import RunConfig
from reverie.spaces.data import Observation, Transition

Packed = list[Array]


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
    sums: MetricSums


class ActingState(NamedTuple):
    settings: list[Array]
    seed: UInt[Array, ""]
    actor: Any


class BlockBuffers(NamedTuple):
    """The inputs of `end_cycle`, and views through which to fill them."""

    inputs: Packed
    block: Transition
    header: Int[np.ndarray, "2"]  # the block's first step, and whether the sums start again


class HostedPrograms:
    """`compile` makes `act` and `end_cycle` and the packings of their inputs, and chooses a device for each.

    If it sets `asks_host`, then `act` is a loop, to be run by a `Host`.
    """

    def __init__(self, config: RunConfig, player: Player) -> None:
        self._config, self.player = config, player
        self.metric_names = metric_names(player.agent)
        self.block_shape = (config.cycle // config.columns, config.columns * player.agent.collectors)
        self._settings, self._rebuild = player.split()
        state, memory = jax.eval_shape(self._first, self._settings, np.uint32(0))
        acting = jax.eval_shape(self._acting, state)
        self.template = HostedState(state.learner, memory, acting.actor)
        self._packing, self._acting_packing = Packing(state), Packing(acting)
        self.sums_packing = Packing(state.sums)
        self.memory_structure = jax.tree.structure(memory)

    def compile(self, with_starter: bool, may_ask_host: bool = False) -> None:
        lowered = self.lowered(with_starter, may_ask_host)
        programs = dict(zip(lowered, compile_programs(list(lowered.values())), strict=True))
        self.act, self.end_cycle, self._starter = programs["act"], programs["cycle"], programs.get("starter")
        self._store = programs.get("warm-up")

    def ending_at(self, step: int) -> Any:
        """`end_cycle`, or on a card the program of its own that a cycle in the warm-up has."""
        return self.end_cycle if self._store is None or is_warm(self._config, step) else self._store

    def lowered(self, with_starter: bool, may_ask_host: bool) -> dict[str, jax.stages.Lowered]:
        spaces, envs = self.player.spaces, self.block_shape[1]
        starter = jax.jit(self._start).trace(self._settings, np.uint32(0))
        state, actor, memory = starter.out_info
        clock = np.zeros(2 if self._config.streams else (), np.int32)
        frames = (spaces.blank((envs,)), clock, np.zeros(envs, bool) if self._config.atari.life_loss else None)
        self.frame_packing = Packing(frames)
        act, arguments = jax.jit(self._act), (actor, memory, self.frame_packing.pack_host(frames))
        acting = act.trace(*arguments)
        self.blank_block = self._blank_block(acting.out_info[2])
        inputs = (self.blank_block, np.zeros(2, np.int32))
        self.block_packing = Packing(inputs)
        packed, later = self.block_packing.pack_host(inputs), {"starter": starter} if with_starter else {}
        for name, learns in ({"cycle": True, "warm-up": False} if backend.is_for_card() else {"cycle": None}).items():
            later[name] = jax.jit(self._end_cycle, donate_argnums=0, static_argnums=2).trace(state, packed, learns)
        [self.device] = devices_for(acting.jaxpr.jaxpr, 1, usable_cores())
        self._background = background_device(later["cycle"].jaxpr.jaxpr, usable_cores())
        self.asks_host = may_ask_host and self.block_shape[0] > 1 and should_ask_host(acting.jaxpr.jaxpr, self.device)
        with jax.default_device(self.device):
            if self.asks_host:
                acting = jax.jit(functools.partial(self._act_and_ask, act)).trace(*arguments)
            lowered = {"act": acting.lower()}
        with jax.default_device(self._background):
            return lowered | {name: program.lower() for name, program in later.items()}

    def start(self, seed: int) -> tuple[Packed, Packed, list[Array]]:
        """The first device state, acting state and memory."""
        assert self._starter is not None
        with jax.default_device(self._background):
            state, acting, memory = self._starter(jax.device_get(self._settings), np.uint32(seed))
        return state, self.for_acting(acting), self.memory_on_device(jax.device_get(memory))

    def for_acting(self, acting: Packed) -> Packed:
        """An acting state of `end_cycle` as an argument of `act`, in the same memory."""
        if self._background == self.device:
            return acting
        views: list[Any] = list(map(np.asarray, acting))
        # One call serves a whole cycle where it asks the host, and can then take NumPy's arrays more cheaply itself.
        return views if self.asks_host else jax.device_put(views, self.device, may_alias=True)  # type: ignore[no-any-return]

    def pack(self, seed: int, learner: LearnerState) -> Packed:
        """Takes over the replay if it is on the device, and copies the rest."""
        # By way of the host, because one array may stand in several places, and each place needs its own.
        settings, agent = jax.tree.map(np.asarray, (self._settings, learner.agent))
        with jax.default_device(self._background):
            state = DeviceState(settings, jnp.uint32(seed), learner._replace(agent=agent), self._no_sums())
            return self._packing.pack_device(state)

    def pack_actor(self, seed: int, actor: Any) -> Packed:
        with jax.default_device(self.device):
            acting = ActingState(self._settings, jnp.uint32(seed), actor)
            return self._acting_packing.pack_device(jax.tree.map(np.asarray, acting))

    def unpack(self, packed: Packed) -> LearnerState:
        """Its large arrays are not copies."""
        return self._packing.unpack([np.array(packed[0]), *packed[1:]]).learner  # type: ignore[no-any-return]

    def unpack_actor(self, packed: Packed) -> Any:
        return self._acting_packing.unpack([np.array(packed[0]), *packed[1:]]).actor

    def memory_on_device(self, memory: PlayerState | list[Array]) -> list[Array]:
        with jax.default_device(self.device):
            return [on_device(leaf) for leaf in jax.tree.leaves(memory)]

    def block_buffers(self) -> BlockBuffers:
        with jax.default_device(self._background):
            inputs, (block, header) = self.block_packing.buffers()
        steps = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), block._replace(extras=None))
        return BlockBuffers(inputs, steps._replace(extras=block.extras), header)

    def cut(self, replay: Any, which: Bool[np.ndarray, " envs"], final: Observation) -> Any:
        """The agent's `cut`, in place."""
        cut = options.jit(lambda *arguments: self.player.agent.cut(*arguments), donate_argnums=0)
        with jax.default_device(self._background):
            return cut(jax.tree.map(on_device, replay), which, final)

    def _blank_block(self, extras_of_row: Any) -> Transition:
        shape, frames = self.block_shape, self.player.spaces.blank(self.block_shape)
        integers, flags = np.zeros(shape, np.int32), np.zeros(shape, bool)
        extras = jax.tree.map(lambda leaf: np.zeros((shape[0], *leaf.shape), leaf.dtype), extras_of_row)
        streams = integers if self._config.streams else None
        actions = np.zeros((*shape, *self.player.spaces.actions.code_shape), np.int32)
        return Transition(frames, actions, np.zeros(shape, np.float32), flags, flags, frames, extras, streams)

    def _no_sums(self) -> MetricSums:
        return MetricSums.start(len(self.metric_names))

    def _first(self, settings: list[Array], seed: UInt[Array, ""]) -> tuple[DeviceState, PlayerState]:
        player = self._rebuild(settings)
        state = DeviceState(settings, seed, start_learner(player.agent, seed), self._no_sums())
        return state, player.start(self.block_shape[1])

    def _acting(self, state: DeviceState) -> ActingState:
        return ActingState(state.settings, state.seed, self.player.agent.actor(state.learner.agent))

    def _packed_results(self, state: DeviceState) -> tuple[Packed, Packed]:
        # Copies, because acting goes on while the next updates overwrite the device state.
        acting = jax.tree.map(jnp.copy, self._acting(state))
        return self._packing.pack(state), self._acting_packing.pack(acting)

    def _start(self, settings: list[Array], seed: UInt[Array, ""]) -> Any:
        state, memory = self._first(settings, seed)
        return *self._packed_results(state), jax.tree.leaves(memory)

    def _act(self, packed: Packed, memory: Any, inputs: Packed) -> Any:
        settings, seed, actor = self._acting_packing.unpack(packed)
        frames, clock, lives_lost = self.frame_packing.unpack(inputs)
        step, decision_number = clock if clock.ndim else (clock, clock)  # a stream may act, and never hear a result
        player, key = self._rebuild(settings), key_for(seed, Purpose.COLLECTING, decision_number)
        memory = jax.tree.unflatten(self.memory_structure, memory)
        memory = memory if lives_lost is None else player.after_lost_lives(memory, lives_lost)
        decision, memory = player.act(actor, memory, frames, key, step, Mode.TRAIN)
        return decision.action, jax.tree.leaves(memory), decision.extras

    def _act_and_ask(self, act: Callable[..., Any], packed: Packed, memory: Any, inputs: Packed) -> Any:
        """Acts, and asks the host for the next inputs, until it gives none. The extras have a row for each turn."""

        def turn(row: Array, inputs: Packed, carry: Any) -> Any:
            action, memory, extras = act(packed, carry[0], inputs)
            return action.ravel(), (memory, jax.tree.map(lambda rows, new: rows.at[row].set(new), carry[1], extras))

        rows = jax.tree.map(jnp.zeros_like, self.blank_block.extras)
        blank = self.blank_block.action[0]
        action, (memory, rows) = ask_until_refused(turn, blank.size, inputs, (memory, rows))
        return action.reshape(blank.shape), memory, rows

    def _end_cycle(self, packed: Packed, inputs: Packed, learns: bool | None) -> tuple[Packed, Packed, Packed]:
        settings, seed, learner, sums = self._packing.unpack(packed)
        block, (step, clears_sums) = self.block_packing.unpack(inputs)
        sums = select(clears_sums > 0, self._no_sums(), sums)
        player = self._rebuild(settings)
        learner, sums = store_and_update(player, self._config, learner, sums, block, seed, step, learns)
        return *self._packed_results(DeviceState(settings, seed, learner, sums)), self.sums_packing.pack(sums)
