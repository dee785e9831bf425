"""The value agent with λ-returns. It computes them once a cycle, and that cycle's updates fit them.

On the newest steps this is PQN (arXiv 2407.04811). On rollouts from the replay it is the cache of Daley and Amato
(arXiv 1810.09967). Either way a return costs one pass of the network, as a one-step target does.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.protocol import Blueprint, Metrics, traced
from reverie.agents.value.agent import State, ValueAgent
from reverie.agents.value.estimators import Values
from reverie.agents.value.targets import each_head
from reverie.maths.returns import lambda_returns
from reverie.replay import rollouts
from reverie.replay.ring import Ring
from reverie.replay.sampler import Replay, Sampler
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

PASS_NUMBERS = 2**18  # of observations in one pass of the network, so that its layers stay in the processor's cache


class Cache(NamedTuple):
    """The batches of one cycle."""

    slot: Int[Array, "updates batch"]
    returns: Float[Array, "updates batch heads"]  # scaled
    used: Int[Array, ""]


class CachedReplay(NamedTuple):
    ring: Ring
    cache: Cache

    def cut(self, which: Bool[Array, " envs"], final: Observation) -> "CachedReplay":
        return self._replace(ring=self.ring.cut(which, final))


class TraceAgent(ValueAgent):
    sampler: Sampler
    trace_decay: Float[Array, ""]

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.trace_decay = traced(blueprint.agent.trace_decay)

    @property
    def acting_lag(self) -> int:
        return 0 if self.blueprint.replay.on_policy else 1

    @property
    def _batches(self) -> tuple[int, int]:
        """How many a cycle has, and their size."""
        own = self.blueprint
        return own.block_rows * own.envs // own.every * own.updates, own.batch_size

    def init_replay(self) -> CachedReplay:
        returns = jnp.zeros((*self._batches, self.blueprint.ensemble.heads), jnp.float32)
        return CachedReplay(
            super().init_replay().ring, Cache(jnp.zeros(self._batches, jnp.int32), returns, jnp.int32(0))
        )

    def observe(self, state: State, replay: Any, block: Transition, key: PRNGKeyArray) -> tuple[State, CachedReplay]:
        mask_key, key = jax.random.split(key)
        state, stored = super().observe(state, Replay(replay.ring, None), block, mask_key)
        return state, CachedReplay(stored.ring, self.cache(state, stored, key))

    def learn(self, state: State, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Any, Metrics]:
        cache, online = replay.cache, state.actor.online
        window = self.sampler.windows(Replay(replay.ring, None), cache.slot[cache.used], 1)
        inputs = self.training_inputs(state.actor, window, key, key, step)
        targets = each_head(self.distribution.of_return, 0, None)(
            cache.returns[cache.used],
            None if online.support is None else jnp.tile(online.support, (len(window.action), 1)),
        )
        state, _, metrics = self.fitted(state, inputs, targets, window.intact.astype(jnp.float32))
        return state, replay._replace(cache=cache._replace(used=cache.used + 1)), metrics

    def cache(self, state: State, replay: Replay, key: PRNGKeyArray) -> Cache:
        config, count = self.blueprint.replay, self._batches[0] * self._batches[1]
        if config.on_policy:
            chosen = rollouts.newest(self.sampler, replay.ring)
        else:
            length = config.rollout_length
            chosen = rollouts.drawn(self.sampler, replay.ring, key, length, -(-count // length))
        slot, returns = chosen.slot.ravel(), self.returns(state, replay, chosen)
        returns = returns.reshape(len(slot), -1)
        if config.on_policy:  # shuffled epochs
            keys = jax.random.split(key, -(-count // len(slot)))
            order = jax.vmap(lambda own: jax.random.permutation(own, len(slot)))(keys).ravel()
            slot, returns = slot[order], returns[order]
        return Cache(slot[:count].reshape(self._batches), returns[:count].reshape(*self._batches, -1), jnp.int32(0))

    def returns(self, state: State, replay: Replay, chosen: rollouts.Rollouts) -> Float[Array, "time rollouts heads"]:
        """By the online network: the returns stay fixed for a cycle, so no target network is needed."""
        actor, shape = state.actor, chosen.slot.shape

        def of_steps(slots: tuple[Array, Array]) -> tuple[Array, ...]:
            window, following = (self.sampler.windows(replay, own, 1) for own in slots)
            values = actor.online.values(self.distribution, self.inputs(actor, window.next_observation), None)
            best, taken = self._best_and_taken(values, window, following.action)
            discount = jnp.where(window.terminated, 0, self.targets.gamma)
            # What a terminal state is worth is not known, and need not be finite.
            best = jnp.where(window.terminated[:, None], 0, best)
            return self.reward_scaler(actor.rewards, window.rewards[:, 0]), discount, best, taken, following.intact

        slots = (chosen.slot, jnp.roll(chosen.slot, -1, axis=0))
        passes = self._passes(chosen.slot.size)
        each = jax.lax.map(of_steps, tuple(own.reshape(passes, -1) for own in slots))
        rewards, discounts, best, taken, is_intact = (own.reshape(*shape, *own.shape[2:]) for own in each)
        decays = jnp.where(chosen.goes_on & is_intact, self.trace_decay, 0)[..., None]
        trace = self.blueprint.agent.trace
        decays = decays * (taken >= best) if trace == "watkins" else decays
        baseline = taken if trace == "corrected" else best
        return lambda_returns(rewards[..., None], discounts[..., None], best, decays, baseline)

    def _best_and_taken(
        self, values: Values, window: Window, action: Int[Array, "batch *factors"]
    ) -> tuple[Float[Array, "batch heads"], Float[Array, "batch heads"]]:
        mask = window.next_observation.mask
        if (factors := self.factors) is not None:
            actions = (factors.greedy(values, mask), action[:, None])
            best, taken = (factors.of_action(values[..., None], own)[..., 0] for own in actions)
            return best, taken
        is_taken = action[:, None, None] == jnp.arange(values.shape[2])
        best = values.max(axis=2, where=None if mask is None else mask[:, None], initial=-jnp.inf)
        return best, jnp.where(is_taken, values, 0).sum(axis=2)

    def _passes(self, count: int) -> int:
        spaces = self.blueprint.spaces
        size = sum(leaf.size for leaf in jax.tree.leaves(spaces.blank())) * self.blueprint.stacking.depth
        most = min(max(PASS_NUMBERS // size, 1), 256)
        return next(own for own in range(-(-count // most), count + 1) if count % own == 0)
