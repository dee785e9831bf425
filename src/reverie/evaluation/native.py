"""Plays evaluation episodes of a native environment, all at once in compiled code."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reverie.acting.player import Player
from reverie.agents.protocol import Mode
from reverie.compiler.control import while_loop
from reverie.compiler.options import jit
from reverie.envs.native.pool import EnvStates, NativePool
from reverie.errors import RunError
from reverie.evaluation.evaluators import Episodes, longest_episode, warn_of_cut
from reverie.loops.keys import Purpose, key_for
from reverie.settings.config import RunConfig
from reverie.spaces.actions import Actions


class Played(NamedTuple):
    returns: Float[Array, " episodes"]
    lengths: Int[Array, " episodes"]
    is_open: Bool[Array, " episodes"]
    traces: Int[Array, " episodes"]  # a hash of the actions


def first_states(pool: NativePool, seed: Array, episodes: int) -> EnvStates:
    return pool.reset(key_for(seed, Purpose.EVALUATION, 0), episodes)


def play_natively(
    player: Player,
    pool: NativePool,
    actor: Any,
    seed: Array,
    first: EnvStates,
    limit: int | Array,
    is_random: bool | Array = False,
) -> Played:
    """`is_random` may be traced, so that random play needs no program of its own."""

    def step(carry: Any) -> Any:
        envs, memory, (returns, lengths, is_open, traces), age = carry
        act_key, step_key = jax.random.split(key_for(seed, Purpose.EVALUATION, age + 1))
        frames = pool.frames(envs)
        decision, memory = player.act(actor, memory, frames, act_key, jnp.int32(0), Mode.EVALUATE)
        action = jnp.where(
            is_random, _random_codes(player.spaces.actions, frames.mask, episodes, act_key), decision.action
        )
        envs, transition = pool.step(envs, action, step_key)
        returns += jnp.where(is_open, transition.reward, 0)
        traces = jnp.where(
            is_open, 1_000_003 * traces + action.reshape(episodes, -1).sum(axis=1, dtype=jnp.int32), traces
        )
        has_ended = transition.terminated | transition.truncated
        return envs, memory, Played(returns, lengths + is_open, is_open & ~has_ended, traces), age + 1

    episodes = len(first.age)
    zeros = jnp.zeros(episodes, jnp.int32)
    start = (first, player.start(episodes), Played(zeros.astype(jnp.float32), zeros, zeros == 0, zeros), jnp.int32(0))
    return while_loop(lambda carry: carry[2].is_open.any() & (carry[3] < limit), step, start)[2]


def _random_codes(actions: Actions, mask: Bool[Array, "batch flags"] | None, count: int, key: Array) -> Array:
    scores = jax.random.uniform(key, (count, actions.width), jnp.float32)
    scores = scores if mask is None else jnp.where(mask, scores, -1)
    if not actions.factored:
        return scores.argmax(axis=1).astype(jnp.int32)
    return scores[:, actions.padded_places].argmax(axis=2).astype(jnp.int32) + actions.firsts


class NativeEvaluator:
    def __init__(self, config: RunConfig, player: Player, pool: NativePool, limit: int) -> None:
        self._settings, rebuild = player.split()
        self._episodes, self._limit = config.eval.episodes, limit
        self._warns_of_cuts = not (config.eval.max_steps or pool.max_steps)
        self._longest = longest_episode(limit, not self._warns_of_cuts, pool)
        self._actor: Any = None  # the last that played; random play needs any weights of the right shape

        def start(seed: Array) -> tuple[EnvStates, Bool[Array, ""]]:
            first = first_states(pool, seed, self._episodes)
            return first, jnp.stack([(own == own[:1]).all() for own in jax.tree.leaves(pool.frames(first))]).all()

        # Two programs, so that variants which differ only in how they start find the large one in the cache.
        self._start = jit(start)
        self._play = jit(lambda settings, *arguments: play_natively(rebuild(settings), pool, *arguments))

    def __call__(self, actor: Any, seed: int) -> Episodes:
        return self.more(actor, seed, range(self._episodes), math.inf)

    def more(self, actor: Any, seed: int, numbers: range, budget: float) -> Episodes:
        self._actor = actor
        return self._rounds(seed, numbers, budget, is_random=False)

    def at_random(self, seed: int, numbers: range, budget: float) -> Episodes:
        return self._rounds(seed, numbers, budget, is_random=True)

    def _rounds(self, seed: int, numbers: range, budget: float, is_random: bool) -> Episodes:
        """A round plays `eval.episodes`, and is never cut short. With no updates, its steps cost little."""
        first, rounds = numbers.start // self._episodes, list[Episodes]()
        for number in range(first, -(-numbers.stop // self._episodes)):
            if sum(own.steps for own in rounds) < budget:
                rounds.append(self._round(np.uint32((seed + number * 0x9E3779B9) % 2**32), is_random))
        returns = np.concatenate([np.zeros(0), *(own.returns for own in rounds)])[numbers.start % self._episodes :]
        return Episodes(returns, sum(own.steps for own in rounds), len(rounds) == 1 and rounds[0].are_alike)

    def _round(self, seed: np.uint32, is_random: bool) -> Episodes:
        first, start_alike = self._start(seed)
        play = functools.partial(self._play, self._settings, self._actor, seed, first)
        played = play(np.int32(self._limit), np.bool_(is_random))
        if np.any(played.is_open):
            whole = play(np.int32(self._longest), np.bool_(is_random)) if self._longest > self._limit else played
            if not np.any(whole.is_open):
                played = whole
            elif self._warns_of_cuts and not is_random:
                self._warns_of_cuts = False
                warn_of_cut(self._limit, self._longest)
                self._longest = self._limit
        returns, lengths, _, traces = map(np.array, played)
        if not np.isfinite(returns).all():
            raise RunError(
                "step(), in an evaluation episode, returned a reward, an observation or a mask that is not valid. "
                "--env.native false says which."
            )
        are_alike = bool(start_alike) and not any(np.ptp(own) for own in (returns, lengths, traces))
        return Episodes(returns.astype(float), int(lengths.sum()), are_alike)
