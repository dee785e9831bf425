"""Plays evaluation episodes. A seed meets the same episodes each time, and never those that it trains on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reverie.agents.protocol import Mode
from reverie.compiler import jit
from reverie.envs.checked import EnvFault
from reverie.envs.native import Copies, NativePool
from reverie.envs.pool import batch_frames, episode_seed
from reverie.envs.source import EnvSource
from reverie.errors import warn
from reverie.spaces.data import Observation
from reverie.training.config import RunConfig
from reverie.training.keys import Purpose, key_for
from reverie.training.player import Player

ENDLESS_LIMIT = 10_000
CHEAP_COPIES = 50  # of an environment that is known to be small

Returns = Float[np.ndarray, " episodes"]


Evaluator = Callable[[Any, int], Returns]  # of an actor and its seed


class Evaluators(NamedTuple):
    periodic: Evaluator
    final: Evaluator
    variants: Mapping[str, Evaluator]


class Abandoned(Exception):
    """The run is stopping, and will evaluate again when it resumes."""


def step_limit(config: RunConfig, source: EnvSource) -> int:
    return config.eval.max_steps or source.max_steps or ENDLESS_LIMIT


def _warn_of_cut(limit: int) -> None:
    warn(f"An evaluation episode was cut after {limit:,} steps. Set env.max_steps or eval.max_steps.")


class HostedEvaluator:
    """Evaluates in Gymnasium's own environment."""

    def __init__(
        self,
        config: RunConfig,
        player: Player,
        source: EnvSource,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.episodes, self.limit, self._must_stop = config.eval.episodes, step_limit(config, source), must_stop
        self._warns_of_cuts = not (config.eval.max_steps or source.max_steps)
        is_cheap = source.is_light and not config.env.subprocess
        self._copies = source.copies(min(self.episodes, CHEAP_COPIES if is_cheap else config.env.num_envs))
        self._settings, rebuild = player.split()
        self._blank = player.spaces.blank()
        actor_structure = jax.tree.structure(player.actor_shapes())
        self._first_memory, memory_structure = jax.tree.flatten(player.start(len(self._copies)))

        def act(settings: Any, actor: Any, memory: Any, frames: Observation, seed_and_tick: Array) -> Any:
            key = key_for(seed_and_tick[0], Purpose.EVALUATION, seed_and_tick[1])
            actor, memory = (
                jax.tree.unflatten(actor_structure, actor),
                jax.tree.unflatten(memory_structure, memory),
            )
            decision, memory = rebuild(settings).act(actor, memory, frames, key, jnp.int32(0), Mode.EVALUATE)
            return decision.action, jax.tree.leaves(memory)

        self._act = jit(act)

    def __call__(self, actor: Any, seed: int) -> Returns:
        leaves, returns = jax.device_put(jax.tree.leaves(actor)), np.zeros(self.episodes)
        for first in range(0, self.episodes, len(self._copies)):
            self._play(leaves, seed, first, returns[first : first + len(self._copies)])
        return returns

    def _play(self, actor: Sequence[Array], seed: int, first: int, returns: Returns) -> None:
        """One episode on each copy, added up in `returns`."""
        frames, memory = [self._blank] * len(self._copies), self._first_memory
        playing, age = list(range(len(returns))), 0
        try:
            for index in playing:
                frames[index] = self._copies[index].reset(episode_seed("evaluate", seed, first + index))
            while playing and age < self.limit:
                if self._must_stop():
                    raise Abandoned
                tick = np.array([seed, (first * self.limit + age) % 2**32], np.uint32)
                chosen, memory = self._act(self._settings, actor, memory, batch_frames(frames), tick)
                actions, age = np.asarray(chosen).tolist(), age + 1
                for index in playing:
                    self._copies[index].send(actions[index])
                for index in list(playing):
                    frames[index], reward, terminated, truncated, *_ = self._copies[index].receive()
                    returns[index] += reward
                    if terminated or truncated:
                        playing.remove(index)
        except EnvFault as fault:
            raise fault.at(f"at step {age} of an evaluation episode") from fault.__cause__
        if playing and self._warns_of_cuts:
            self._warns_of_cuts = False
            _warn_of_cut(self.limit)


class Played(NamedTuple):
    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    is_open: Bool[Array, " episodes"]


def first_copies(pool: NativePool, seed: Array, episodes: int) -> Copies:
    return pool.reset(key_for(seed, Purpose.EVALUATION, 0), episodes)


def play_natively(player: Player, pool: NativePool, actor: Any, seed: Array, first: Copies, limit: int) -> Played:
    def step(carry: Any) -> Any:
        envs, memory, (returns, lengths, is_open), age = carry
        act_key, step_key = jax.random.split(key_for(seed, Purpose.EVALUATION, age + 1))
        decision, memory = player.act(actor, memory, pool.frames(envs), act_key, jnp.int32(0), Mode.EVALUATE)
        envs, transition = pool.step(envs, decision.action, step_key)
        returns += jnp.where(is_open, transition.reward, 0)
        has_ended = transition.terminated | transition.truncated
        return envs, memory, Played(returns, lengths + is_open, is_open & ~has_ended), age + 1

    episodes = len(first.age)
    nothing = Played(jnp.zeros(episodes, jnp.float32), jnp.zeros(episodes, jnp.int32), jnp.ones(episodes, bool))
    start = (first, player.start(episodes), nothing, jnp.int32(0))
    return jax.lax.while_loop(lambda carry: carry[2].is_open.any() & (carry[3] < limit), step, start)[2]  # type: ignore[no-any-return]


class NativeEvaluator:
    """Evaluates in compiled code, all episodes at once."""

    def __init__(self, config: RunConfig, player: Player, pool: NativePool, limit: int) -> None:
        self._settings, rebuild = player.split()
        self._limit, self._warns_of_cuts = limit, not (config.eval.max_steps or pool.max_steps)
        # Two programs, so that variants which differ only in how they start find the large one in the cache.
        self._start = jit(lambda seed: first_copies(pool, seed, config.eval.episodes))
        self._play = jit(lambda settings, *arguments: play_natively(rebuild(settings), pool, *arguments, limit))  # type: ignore[call-arg]

    def __call__(self, actor: Any, seed: int) -> Returns:
        returns, _, is_open = self._play(self._settings, actor, np.uint32(seed), self._start(np.uint32(seed)))
        if self._warns_of_cuts and np.any(is_open):
            self._warns_of_cuts = False
            _warn_of_cut(self._limit)
        return np.array(returns, float)
