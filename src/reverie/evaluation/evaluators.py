"""Plays evaluation episodes. A seed meets the same episodes each time, and never those that it trains on."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reverie.acting.player import Player
from reverie.agents.protocol import Mode
from reverie.compiler.options import jit
from reverie.envs.hosted.checked import EnvFault, StepResult
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.native.pool import EnvStates, NativePool
from reverie.envs.source import EnvSource
from reverie.envs.tasks.minatar import MinAtar
from reverie.envs.vector.generators import OwnGenerators
from reverie.errors import RunError, warn
from reverie.loops.keys import Purpose, key_for
from reverie.settings.config import RunConfig
from reverie.spaces.actions import Code
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

# Where nothing limits an episode, it is played to its end. One that outlasts LONGEST_EPISODE is taken to have none,
# and from then on evaluation counts the first ENDLESS_LIMIT steps of each.
LONGEST_EPISODE = 200_000
ENDLESS_LIMIT = 10_000
CHEAP_INSTANCES = 50  # of an environment that is known to be small

Returns = Float[np.ndarray, " episodes"]


Evaluator = Callable[[Any, int], Returns]  # of an actor and its seed


class Evaluators(NamedTuple):
    periodic: Evaluator
    final: Evaluator
    variants: Mapping[str, Evaluator]


class Abandoned(Exception):
    """The run is stopping, and will evaluate again when it resumes."""


def mean_of_worst(returns: Returns, share: float) -> float:
    return float(np.average(np.sort(returns), weights=np.clip(share * len(returns) - np.arange(len(returns)), 0, 1)))


def step_limit(config: RunConfig, source: EnvSource) -> int:
    return config.eval.max_steps or source.max_steps or ENDLESS_LIMIT


def _longest(limit: int, is_limited: bool, native: NativePool | None) -> int:
    # A MinAtar game that lasts so long has a player who idles in safety, and following it would take minutes.
    return limit if is_limited or (native and isinstance(native.env, MinAtar)) else LONGEST_EPISODE


def _warn_of_cut(limit: int, longest: int) -> None:
    warn(
        f"An evaluation episode had not ended in {longest:,} steps, so each is now cut after {limit:,} steps. "
        "Set env.max_steps or eval.max_steps."
    )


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
        self._longest = _longest(self.limit, not self._warns_of_cuts, source.native)
        self._width = self._open(config, source)
        self._settings, rebuild = player.split()
        self._blank = player.spaces.blank()
        actor_structure = jax.tree.structure(player.actor_shapes())
        self._first_memory, memory_structure = jax.tree.flatten(player.start(self._width))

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
        leaves, is_cut = jax.device_put(jax.tree.leaves(actor)), False
        early, late = np.zeros((2, self.episodes))  # the rewards up to the limit, and after it
        for first in range(0, self.episodes, self._width):
            count = min(self._width, self.episodes - first)
            play = functools.partial(self._play, leaves, seed, first, [self._blank] * self._width)
            playing, memory = play(range(count), self._first_memory, range(self.limit), early[first:])
            for group in self._in_turns(playing):
                is_cut = is_cut or bool(play(group, memory, range(self.limit, self._longest), late[first:])[0])
        if is_cut and self._warns_of_cuts:
            self._warns_of_cuts = False
            _warn_of_cut(self.limit, self._longest)
            self._longest = self.limit
        return early if is_cut else early + late  # type: ignore[no-any-return]

    def _play(
        self,
        actor: Sequence[Array],
        seed: int,
        first: int,
        frames: list[Observation],
        indices: Iterable[int],
        memory: Any,
        ages: range,
        returns: Returns,
    ) -> tuple[list[int], Any]:
        """Plays some instances through `ages`, adding to their `returns`. Gives those that go on, and the memory."""
        playing, step = list(indices), 0
        try:
            if not ages.start:
                seeds = [episode_seed("evaluate", seed, first + index) for index in range(self._width)]
                self._reset(playing, seeds, frames)
            for age in ages:
                if not playing:
                    break
                if self._must_stop():
                    raise Abandoned
                tick = np.array([seed, (first * self.limit + age) % 2**32], np.uint32)
                chosen, memory = self._act(self._settings, actor, memory, batch_frames(frames), tick)
                actions, step = np.asarray(chosen).tolist(), age + 1
                for index, result in self._step(playing, actions, frames).items():
                    returns[index] += result.reward
                    if result.terminated or result.truncated:
                        playing.remove(index)
        except EnvFault as fault:
            raise fault.at(f"at step {step} of an evaluation episode") from fault.__cause__
        finally:
            restore_generators()
        return playing, memory

    def _open(self, config: RunConfig, source: EnvSource) -> int:
        """Makes the environments, and says how many episodes they play at a time."""
        is_cheap = source.is_light and not config.env.subprocess
        self._instances = source.instances(min(self.episodes, CHEAP_INSTANCES if is_cheap else config.env.num_envs))
        return len(self._instances)

    def _in_turns(self, playing: list[int]) -> list[list[int]]:
        """Long episodes go on one by one, because the first that is endless settles it."""
        return [[index] for index in playing]

    def _reset(self, playing: list[int], seeds: list[int], frames: list[Observation]) -> None:
        for index in playing:
            frames[index] = self._instances[index].reset(seeds[index])

    def _step(self, playing: list[int], actions: list[Code], frames: list[Observation]) -> dict[int, StepResult]:
        for index in playing:
            self._instances[index].send(actions[index])
        results = {index: self._instances[index].receive() for index in playing}
        for index, result in results.items():
            frames[index] = result.frame
        return results


class VectorEvaluator(HostedEvaluator):
    """After each reset, it counts each member's first episode. The first episodes to end would be the short ones."""

    def _open(self, config: RunConfig, source: EnvSource) -> int:
        self._batch = source.batch()
        return self._batch.count

    def _in_turns(self, playing: list[int]) -> list[list[int]]:
        return [playing]

    def _reset(self, playing: list[int], seeds: list[int], frames: list[Observation]) -> None:
        self._generators = OwnGenerators(seeds[0])
        with self._generators:
            self._batch.reset(seeds)
        frames[:] = self._batch.frames

    def _step(self, playing: list[int], actions: list[Code], frames: list[Observation]) -> dict[int, StepResult]:
        with self._generators:
            results = self._batch.step(actions)
        frames[:] = self._batch.frames
        return {index: result for index in playing if (result := results[index])}


def hosted_evaluator(
    config: RunConfig, player: Player, source: EnvSource, must_stop: Callable[[], bool] = lambda: False
) -> HostedEvaluator:
    return (VectorEvaluator if source.batch_size else HostedEvaluator)(config, player, source, must_stop)


class Played(NamedTuple):
    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    is_open: Bool[Array, " episodes"]


def first_states(pool: NativePool, seed: Array, episodes: int) -> EnvStates:
    return pool.reset(key_for(seed, Purpose.EVALUATION, 0), episodes)


def play_natively(
    player: Player, pool: NativePool, actor: Any, seed: Array, first: EnvStates, limit: int | Array
) -> Played:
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
        self._longest = _longest(limit, not self._warns_of_cuts, pool)
        # Two programs, so that variants which differ only in how they start find the large one in the cache.
        self._start = jit(lambda seed: first_states(pool, seed, config.eval.episodes))
        self._play = jit(lambda settings, *arguments: play_natively(rebuild(settings), pool, *arguments))

    def __call__(self, actor: Any, seed: int) -> Returns:
        play = functools.partial(self._play, self._settings, actor, np.uint32(seed), self._start(np.uint32(seed)))
        played = play(np.int32(self._limit))
        if np.any(played.is_open):
            whole = play(np.int32(self._longest)) if self._longest > self._limit else played
            if not np.any(whole.is_open):
                played = whole
            elif self._warns_of_cuts:
                self._warns_of_cuts = False
                _warn_of_cut(self._limit, self._longest)
                self._longest = self._limit
        if not np.isfinite(played.returns).all():
            raise RunError(
                "step(), in an evaluation episode, returned a reward, an observation or a mask that is not valid. "
                "--env.native false says which."
            )
        return np.array(played.returns, float)
