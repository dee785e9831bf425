"""The compiled loop: a native environment, its agent and its replay as one program."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt

from reverie.acting.player import Player, PlayerState
from reverie.agents.protocol import Mode
from reverie.compiler.devices import devices_for
from reverie.compiler.runtime import compile_programs, usable_cores
from reverie.envs.native.pool import EnvStates, NativePool
from reverie.loops.groups import Group
from reverie.loops.keys import BEFORE_START, Purpose, key_for
from reverie.loops.learning import LearnerState, MetricSums, metric_names, start_learner, store_and_update
from reverie.loops.loop import STEPS_PER_CALL, Rollout
from reverie.replay.ring import Cursor
from reverie.replay.stacks import select
from reverie.settings.config import RunConfig
from reverie.spaces.data import Transition
from reverie.storage.arrays import Arrays, filled, named
from reverie.threads import in_threads


class CompiledState(NamedTuple):
    """All that changes as one seed trains."""

    learner: LearnerState
    memory: PlayerState
    envs: EnvStates


Records = Float[Array, "cycles rows envs columns"]  # each step's reward, whether it ended an episode, and its action
Carry = tuple[CompiledState, Records, MetricSums]


def collect(
    player: Player, pool: NativePool, state: CompiledState, rows: int, seed: UInt[Array, ""], step: Int[Array, ""]
) -> tuple[CompiledState, Transition]:
    count, actor = len(state.envs.age), player.agent.actor(state.learner.agent)

    def row(carry: tuple[PlayerState, EnvStates], inputs: Any) -> tuple[tuple[PlayerState, EnvStates], Transition]:
        (memory, envs), (now, step_key, fresh) = carry, inputs
        key = key_for(seed, Purpose.COLLECTING, now)
        decision, memory = player.act(actor, memory, pool.frames(envs), key, now, Mode.TRAIN)
        envs, transition = pool.step(envs, decision.action, step_key)
        envs = select(transition.terminated | transition.truncated, fresh, envs)
        return (memory, envs), transition._replace(extras=decision.extras)

    # The states that would follow an ending are drawn for the whole cycle at once.
    step_key, reset_key = jax.random.split(key_for(seed, Purpose.ENVIRONMENT, step))
    fresh = jax.tree.map(lambda leaf: leaf.reshape(rows, count, *leaf.shape[1:]), pool.reset(reset_key, rows * count))
    inputs = (
        step + count // player.agent.collectors * jnp.arange(rows, dtype=jnp.int32),
        jax.random.split(step_key, rows),
        fresh,
    )
    (memory, envs), block = jax.lax.scan(row, (state.memory, state.envs), inputs)
    return CompiledState(state.learner, memory, envs), block


class CompiledLoop:
    """Seeds run side by side under `vmap`, in one group for each thread."""

    def __init__(self, config: RunConfig, player: Player, pool: NativePool) -> None:
        self.config, self.player, self.pool = config, player, pool
        self.metric_names = metric_names(player.agent)
        self.collectors = player.agent.collectors
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self._settings, self._rebuild = player.split()
        self._template = jax.eval_shape(self._first_state, self._settings, np.uint32(0))
        self._state_axes = jax.tree.map(
            lambda node: Cursor(None) if isinstance(node, Cursor) else 0,  # type: ignore[arg-type]
            self._template,
            is_leaf=lambda node: isinstance(node, Cursor),
        )
        self._structure = jax.tree.structure(self._template)
        self._axes = cast(Any, self._structure).flatten_up_to(self._state_axes)
        shares = np.array_split(np.array(config.seeds, np.uint32), self._group_count())
        self._groups = [Group(seeds) for seeds in shares]
        self._states: list[list[Array]] = []
        self._programs: list[Callable[..., Any]] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        self._states = [starter() for starter in self._compile(with_starters=True)]
        if actors is None:
            return
        pairs = zip(self._each_agent(), actors, strict=True)
        agents = [self.player.agent.with_actor(state, actor) for state, actor in pairs]
        for index, (group, own) in enumerate(self._dealt(jax.tree.map(np.asarray, agents))):
            state = jax.tree.unflatten(self._structure, self._states[index])
            learner = state.learner._replace(agent=group.join(own, self._state_axes.learner.agent))
            self._states[index] = jax.tree.leaves(state._replace(learner=learner))

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        states = [filled(self._template, snapshot) for snapshot in snapshots]
        self._compile(with_starters=False)
        self._states = [jax.tree.leaves(group.join(own, self._state_axes)) for group, own in self._dealt(states)]
        return [np.zeros(self.config.env.num_envs, bool) for _ in snapshots]

    def advance(self, step: int, cycles: int) -> list[Rollout]:
        def run(index: int) -> list[Rollout]:
            records, sums = self._advance_group(index, step, cycles)
            rollouts = []
            for own, *fields in self._groups[index].split([records, *sums]):
                table = own[:cycles].reshape(-1, *own.shape[2:])
                rewards, ends, actions = table[..., 0], table[..., 1] > 0, table[..., 2:].astype(int)
                rollouts.append(Rollout(rewards, ends, actions, None, MetricSums(*fields)))
            return rollouts

        return [rollout for rollouts in in_threads(run, range(len(self._groups))) for rollout in rollouts]

    def actors(self) -> list[Any]:
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in self._each_agent()]

    def snapshot(self) -> list[Arrays]:
        return [named(state) for state in self._of_each_seed(lambda state: state)]

    def _group_count(self) -> int:
        return min(self.config.train.threads or 1, self.config.train.seeds)

    def _advance_group(self, index: int, step: int, cycles: int) -> tuple[Records, MetricSums]:
        arguments = (self._states[index], self._groups[index].seeds, np.int32(step), np.int32(cycles))
        self._states[index], records, sums = self._programs[index](*arguments)
        return records, sums

    def _first_state(self, settings: list[Array], seed: UInt[Array, ""]) -> CompiledState:
        player, count = self._rebuild(settings), self.config.env.num_envs * self.collectors
        envs = self.pool.reset(key_for(seed, Purpose.ENVIRONMENT, BEFORE_START), count)
        return CompiledState(start_learner(player.agent, seed), player.start(count), envs)

    def _no_results(self) -> tuple[Records, MetricSums]:
        envs, columns = self.config.env.num_envs, 2 + math.prod(self.player.spaces.actions.code_shape)
        records = jnp.zeros((self.max_cycles, self.config.cycle // envs, envs, columns), jnp.float32)
        return records, MetricSums.start(len(self.metric_names))

    def _cycle(
        self, player: Player, seed: UInt[Array, ""], start: Array, learns: bool | None, index: Array, carry: Carry
    ) -> Carry:
        config, (state, records, sums) = self.config, carry
        step = start + index * config.cycle
        state, block = collect(player, self.pool, state, config.cycle // config.env.num_envs, seed, step)
        learner, sums = store_and_update(player, config, state.learner, sums, block, seed, step, learns)
        record = jnp.dstack([block.reward, block.terminated | block.truncated, block.action], jnp.float32)
        record = record[:, : config.env.num_envs]
        records = jax.lax.dynamic_update_index_in_dim(records, record, index, 0, allow_negative_indices=False)
        return state._replace(learner=learner), records, sums

    def _run(
        self, settings: list[Array], leaves: list[Array], seed: UInt[Array, ""], start: Array, cycles: Array
    ) -> tuple[list[Array], Records, MetricSums]:
        player = self._rebuild(settings)

        def cycle(index: Array, carry: Carry) -> Carry:
            return self._cycle(player, seed, start, None, index, carry)

        carry = (jax.tree.unflatten(self._structure, leaves), *self._no_results())
        state, records, sums = jax.lax.fori_loop(jnp.int32(0), cycles, cycle, carry)
        return jax.tree.leaves(state), records, sums

    def _compile(self, with_starters: bool) -> Sequence[Callable[[], list[Array]]]:
        """Gives each group its device and its loop, and returns the programs that make their first states."""
        traced = {size: self._traced(group) for size, group in {group.size: group for group in self._groups}.items()}
        devices = devices_for(traced[self._groups[0].size][0].jaxpr.jaxpr, len(self._groups), usable_cores())
        lowered: dict[tuple[int, Any], list[jax.stages.Lowered]] = {}
        for group, device in zip(self._groups, devices, strict=True):
            group.device = device
            if (group.size, device) not in lowered:
                with jax.default_device(device):
                    lowered[group.size, device] = [own.lower() for own in traced[group.size][: 1 + with_starters]]
        in_order = iter(compile_programs([program for own in lowered.values() for program in own], len(self._groups)))
        compiled = {kind: [next(in_order) for _ in own] for kind, own in lowered.items()}
        self._programs, starters = [], []
        for group in self._groups:
            loop, *starter = compiled[group.size, group.device]
            settings = jax.device_put(jax.device_get(self._settings), group.device)
            self._programs.append(functools.partial(loop, settings))
            starters += [functools.partial(own, settings, group.seeds) for own in starter]
        return starters

    def _traced(self, group: Group) -> tuple[jax.stages.Traced, jax.stages.Traced]:
        """The loop and its starter, for groups of this size."""
        starter = self._traced_starter(group)
        run = group.vmap(self._run, (None, self._axes, 0, None, None), (self._axes, 0, 0))
        arguments = (self._settings, starter.out_info, group.seeds, np.int32(0), np.int32(0))
        return jax.jit(run, donate_argnums=1).trace(*arguments), starter

    def _traced_starter(self, group: Group) -> jax.stages.Traced:
        def first(settings: list[Array], seed: Array) -> list[Array]:
            return jax.tree.leaves(self._first_state(settings, seed))

        return jax.jit(group.vmap(first, (None, 0), self._axes)).trace(self._settings, group.seeds)

    def _each_agent(self) -> list[Any]:
        return self._of_each_seed(lambda state: state.learner.agent)

    def _of_each_seed(self, part: Callable[[CompiledState], Any]) -> list[Any]:
        """On the host. From a card, that part alone is copied."""
        structure: Any = jax.tree.structure(part(self._template))
        axes = structure.flatten_up_to(part(self._state_axes))
        return [
            structure.unflatten(own)
            for group, leaves in zip(self._groups, self._states, strict=True)
            for own in group.split(jax.tree.leaves(part(jax.tree.unflatten(self._structure, leaves))), axes)
        ]

    def _dealt(self, items: Iterable[Any]) -> Iterator[tuple[Group, list[Any]]]:
        """Each group with its share of `items`, which has one for each seed."""
        remaining = iter(items)
        return ((group, list(itertools.islice(remaining, group.size))) for group in self._groups)
