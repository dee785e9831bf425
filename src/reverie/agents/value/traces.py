"""The value agent with λ-returns. It computes them once for each burst of updates, which then fit them.

On the newest steps this is PQN (arXiv 2407.04811). On rollouts from the replay it is the cache of Daley and Amato
(arXiv 1810.09967). Either way a return costs one pass of the network, as a one-step target does; and since the returns
stay fixed for a burst, no target network is needed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.protocol import Blueprint, Metrics
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.estimators import Values
from reverie.agents.value.state import ActorState, State
from reverie.compiler.control import first_in_period
from reverie.maths.piecewise import Piecewise
from reverie.maths.returns import lambda_returns
from reverie.replay import rollouts
from reverie.replay.ring import Cursor, Ring
from reverie.replay.sampler import Replay, Sampler
from reverie.spaces.data import Observation, Transition

PASS_STEPS = 256  # in one pass of the network, so that its layers stay in the processor's cache


class Cache(NamedTuple):
    """The batches of one burst."""

    slot: Int[Array, "updates batch"]
    returns: Float[Array, "updates batch heads"]  # scaled


class CachedReplay(NamedTuple):
    ring: Ring
    cache: Cache
    used: Cursor  # batches of the cache; 0 when a new one is due

    def cut(self, which: Bool[Array, " envs"], final: Observation) -> "CachedReplay":
        return self._replace(ring=self.ring.cut(which, final))


class TraceAgent(ValueAgent):
    sampler: Sampler
    trace_decay: Piecewise

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.agent.trace_decay is not None
        self.trace_decay = Piecewise.of(blueprint.agent.trace_decay)

    @property
    def acting_lag(self) -> int:
        return 0 if self.blueprint.replay.on_policy else 1

    @property
    def _batches(self) -> tuple[int, int]:
        """How many a cache has, and their size. A cycle is a whole number of caches."""
        own = self.blueprint
        turns = own.block_rows * own.envs // own.every if own.replay.on_policy or not own.burst else own.burst
        return turns * own.updates, own.batch_size

    @property
    def updates_per_cache(self) -> int:
        return self._batches[0]

    def init_replay(self) -> CachedReplay:
        returns = jnp.zeros((*self._batches, self.blueprint.ensemble.heads), jnp.float32)
        cache = Cache(jnp.zeros(self._batches, jnp.int32), returns)
        return CachedReplay(super().init_replay().ring, cache, Cursor(jnp.int32(0)))

    def observe(self, state: State, replay: Any, block: Transition, key: PRNGKeyArray) -> tuple[State, CachedReplay]:
        state, stored = super().observe(state, Replay(replay.ring, None), block, key)
        return state, replay._replace(ring=stored.ring)

    def learn(self, state: State, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Any, Metrics]:
        stored, used, actor = Replay(replay.ring, None), replay.used.rows, state.actor
        cache = first_in_period(
            used, self.updates_per_cache, lambda: self.cache(actor, stored, key, step), replay.cache
        )
        window = self.sampler.windows(stored, cache.slot[used], 1)
        targets = jax.vmap(jax.vmap(lambda own: self.distribution.of_return(own, actor.online.support)))(
            cache.returns[used]
        )
        inputs = self.training_inputs(actor, window, key, key, step)
        state, _, metrics = self.fitted(state, inputs, targets, window.intact.astype(jnp.float32))
        return state, CachedReplay(replay.ring, cache, Cursor((used + 1) % len(cache.slot))), metrics

    def cache(self, actor: ActorState, replay: Replay, key: PRNGKeyArray, step: Int[Array, ""]) -> Cache:
        config, count, key = self.blueprint.replay, self._batches[0] * self._batches[1], jax.random.fold_in(key, 1)
        if config.on_policy:
            chosen = rollouts.newest(self.sampler, replay.ring)
        else:
            length = config.rollout_length
            chosen = rollouts.drawn(self.sampler, replay.ring, key, length, -(-count // length))
        # In this order a batch takes one step from each of many rollouts.
        slot, returns = chosen.slot.ravel(), self.returns(actor, replay, chosen, step).reshape(chosen.slot.size, -1)
        if config.on_policy:  # shuffled epochs
            keys = jax.random.split(key, -(-count // len(slot)))
            order = jax.vmap(lambda own: jax.random.permutation(own, len(slot)))(keys).ravel()
            slot, returns = slot[order], returns[order]
        return Cache(slot[:count].reshape(self._batches), returns[:count].reshape(*self._batches, -1))

    def returns(
        self, actor: ActorState, replay: Replay, chosen: rollouts.Rollouts, step: Int[Array, ""]
    ) -> Float[Array, "time rollouts heads"]:
        def of_steps(slots: tuple[Array, Array]) -> tuple[Array, ...]:
            window, following = (self.sampler.windows(replay, own, 1) for own in slots)
            values = actor.online.values(self.distribution, self.inputs(actor, window.next_observation), None)
            best, taken = self._best_and_taken(values, window.next_observation.mask, following.action)
            goes_on = following.intact[:, None] & ((taken >= best) | (self.blueprint.agent.trace == "peng"))
            rewards = self.reward_scaler(actor.rewards, window.rewards)
            return rewards, jnp.where(window.terminated[:, None], 0, best), goes_on

        count, slots = chosen.slot.size, (chosen.slot, jnp.roll(chosen.slot, -1, axis=0))
        passes = -(-count // PASS_STEPS)
        each = jax.lax.map(of_steps, tuple(jnp.resize(own, (passes, -(-count // passes))) for own in slots))
        rewards, values, goes_on = (
            own.reshape(-1, own.shape[2])[:count].reshape(*chosen.slot.shape, -1) for own in each
        )
        decays = jnp.where(chosen.goes_on[..., None] & goes_on, self.trace_decay.at(step), 0)
        return lambda_returns(rewards, values, decays, self.targets.gamma)

    def _best_and_taken(
        self, values: Values, mask: Bool[Array, "batch actions"] | None, action: Int[Array, "batch *factors"]
    ) -> tuple[Float[Array, "batch heads"], Float[Array, "batch heads"]]:
        if (factors := self.factors) is not None:
            actions = (factors.greedy(values, mask), action[:, None])
            best, taken = (factors.of_action(values[..., None], own)[..., 0] for own in actions)
            return best, taken
        best = values.max(axis=2, where=None if mask is None else mask[:, None], initial=-jnp.inf)
        return best, jnp.where(self.is_taken(action)[:, None], values, 0).sum(axis=2)
