"""The hosted loop: Gymnasium steps in Python, with one compiled call to act and one to end each cycle.

Calls take flat lists of arrays, because walking a tree of modules costs more than a small network does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt

from reverie.agents.protocol import Mode
from reverie.envs.checked import Outcome
from reverie.envs.pool import HostedPool, OpenEpisodes, batch_frames
from reverie.envs.source import EnvSource
from reverie.spaces.data import Observation, Transition
from reverie.training.arrays import Arrays, filled, named, under, within
from reverie.training.config import RunConfig
from reverie.training.cycle import Learner, Tally, metric_names, start_learner, store_and_update
from reverie.training.keys import Purpose, key_for
from reverie.training.loop import Stretch
from reverie.training.player import Memory, Player
from reverie.training.runtime import compile_programs

STEPS_PER_CALL = 4096


class World(NamedTuple):
    learner: Learner
    memory: Memory


@dataclass
class Seat:
    """One seed's environments and arrays."""

    pool: HostedPool
    seed: UInt[Array, ""]
    state: list[Array]
    replay: list[Array]
    memory: list[Array]


class HostedLoop:
    """Seeds take turns, each on its own copies of the environment."""

    def __init__(self, config: RunConfig, player: Player, source: EnvSource) -> None:
        self.config, self.player = config, player
        self.metric_names = metric_names(player.agent)
        self.max_cycles = max(1, STEPS_PER_CALL // config.cycle)
        self._shape = (config.cycle // config.env.num_envs, config.env.num_envs)
        self._settings, self._rebuild = player.split()
        self._template = jax.eval_shape(self._first_world, self._settings, np.uint32(0))
        self._structures = [jax.tree.structure(part) for part in (*self._template.learner, self._template.memory)]
        self._pools = [HostedPool(source.copies(config.env.num_envs), seed) for seed in config.seeds]
        self._seats: list[Seat] = []

    def start(self, actors: Sequence[Any] | None) -> None:
        [first_world] = compile_programs([jax.jit(self._first_world).lower(self._settings, np.uint32(0))])
        for index, pool in enumerate(self._pools):
            pool.start()
            (state, replay), memory = first_world(self._settings, np.uint32(pool.seed))
            if actors is not None:
                state = jax.tree.map(jnp.array, self.player.agent.with_actor(state, actors[index]))
            self._seat(pool, World(Learner(state, replay), memory))
        self._compile()

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        losses = []
        for pool, snapshot in zip(self._pools, snapshots, strict=True):
            (state, replay), memory = jax.tree.map(jnp.array, filled(self._template, snapshot))
            saved = within("envs", snapshot)
            blank = self.player.spaces.blank(self._shape[1:])
            frames = filled(blank, within("frames", saved))
            lost = pool.restore(OpenEpisodes(saved["number"], saved["reward"], frames, saved["actions"]), step)
            if lost.any():
                replay = jax.jit(lambda *args: self.player.agent.cut(*args), donate_argnums=0)(replay, lost, frames)
            self._seat(pool, World(Learner(state, replay), memory))
            losses.append(lost)
        self._compile()
        return losses

    def advance(self, step: int, cycles: int) -> list[Stretch]:
        return [self._advance_seat(seat, step, cycles) for seat in self._seats]

    def actors(self) -> list[Any]:
        states = (jax.tree.unflatten(self._structures[0], seat.state) for seat in self._seats)
        return [jax.tree.map(np.array, self.player.agent.actor(state)) for state in states]

    def snapshot(self) -> list[Arrays]:
        snapshots: list[Arrays] = []
        for seat in self._seats:
            state, replay, memory = map(jax.tree.unflatten, self._structures, (seat.state, seat.replay, seat.memory))
            world = named(World(Learner(state, replay), memory))
            snapshots.append(world | under("envs", named(seat.pool.open_episodes())))
        return snapshots

    def _advance_seat(self, seat: Seat, start: int, cycles: int) -> Stretch:
        rows, envs = self._shape
        tally = jax.device_put(self._no_tally)
        actions: list[int] = []
        results: list[Any] = []
        for step in range(start, start + cycles * self.config.cycle, self.config.cycle):
            frames: list[Observation] = []
            outcomes: list[Outcome] = []
            extras = []
            for now in range(step, step + self.config.cycle, envs):
                frames += seat.pool.frames
                chosen, seat.memory, extra = self._act(
                    self._settings,
                    seat.state,
                    seat.memory,
                    batch_frames(seat.pool.frames),
                    seat.seed,
                    np.int32(now),
                )
                actions += np.asarray(chosen).tolist()
                outcomes += seat.pool.step(actions[-envs:], now)
                extras.append(extra)
            block = self._block(frames, actions[-rows * envs :], outcomes, extras)
            seat.state, seat.replay, tally = self._end_cycle(
                self._settings, seat.state, seat.replay, tally, block, seat.seed, np.int32(step)
            )
            results += [
                (outcome.reward, outcome.terminated or outcome.truncated, *outcome.info) for outcome in outcomes
            ]
        table = np.array(results, float).reshape(cycles * rows, envs, -1)
        infos = table[..., 2:] if self.config.log.info_keys else None
        return Stretch(table[..., 0], table[..., 1] > 0, np.reshape(actions, (-1, envs)), infos, jax.device_get(tally))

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

    def _first_world(self, settings: list[Array], seed: UInt[Array, ""]) -> World:
        player = self._rebuild(settings)
        return World(start_learner(player.agent, seed), player.start(self.config.env.num_envs))

    def _seat(self, pool: HostedPool, world: World) -> None:
        state, replay, memory = map(jax.tree.leaves, (*world.learner, world.memory))
        self._seats.append(Seat(pool, jnp.asarray(np.uint32(pool.seed)), state, replay, memory))

    def _compile(self) -> None:
        state_structure, replay_structure, memory_structure = self._structures

        def act(settings: Any, state: Any, memory: Any, frames: Observation, seed: Array, step: Int[Array, ""]) -> Any:
            player, key = self._rebuild(settings), key_for(seed, Purpose.COLLECTING, step)
            actor = player.agent.actor(jax.tree.unflatten(state_structure, state))
            memory = jax.tree.unflatten(memory_structure, memory)
            decision, memory = player.act(actor, memory, frames, key, step, Mode.TRAIN)
            return decision.action, jax.tree.leaves(memory), decision.extras

        def end_cycle(
            settings: Any, state: Any, replay: Any, tally: Tally, block: Transition, seed: Array, step: Array
        ) -> Any:
            learner = Learner(jax.tree.unflatten(state_structure, state), jax.tree.unflatten(replay_structure, replay))
            learner, tally = store_and_update(
                self._rebuild(settings).agent, self.config, learner, tally, block, seed, step
            )
            return jax.tree.leaves(learner.agent), jax.tree.leaves(learner.replay), tally

        seat, step = self._seats[0], np.int32(0)
        self._no_tally = Tally(np.zeros(len(self.metric_names), np.float32), step, step)  # type: ignore[arg-type]
        acting = jax.jit(act).lower(
            self._settings, seat.state, seat.memory, batch_frames(seat.pool.frames), seat.seed, step
        )
        extra = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), acting.out_info[2])
        frames = seat.pool.frames * self._shape[0]
        outcomes = [Outcome(frame, 0.0, False, False, ()) for frame in frames]
        block = self._block(frames, [0] * len(frames), outcomes, [extra] * self._shape[0])
        ending = jax.jit(end_cycle, donate_argnums=(1, 2)).lower(
            self._settings, seat.state, seat.replay, self._no_tally, block, seat.seed, step
        )
        self._act, self._end_cycle = compile_programs([acting, ending])
