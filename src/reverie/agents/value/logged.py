"""The value agent on a log: alone, or as demonstrations beside its own replay. CQL's term is in `losses.py`."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.config import EnsembleConfig
from reverie.agents.protocol import Decision, Metrics, Mode
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.distributions import Histogram
from reverie.agents.value.heads import Head
from reverie.agents.value.losses import log_policy
from reverie.agents.value.network import ValueNetwork
from reverie.agents.value.state import ActorState, State
from reverie.nets.dense import Dense
from reverie.replay.logs import drawn_rows, windows_at
from reverie.replay.sampler import Batch, Sampler
from reverie.replay.views import Window
from reverie.spaces.data import Log, Observation, Transition

MEASURED_ROWS = 256  # at a time


class Start(NamedTuple):
    """In place of first weights, for a run that also keeps the log that they were fitted to."""

    actor: ActorState
    log: Log


class LoggedAgent(ValueAgent):
    """With `agent.behaviour_threshold` it is BCQ (arXiv 1910.01708)."""

    sampler: Sampler

    def init(self, key: PRNGKeyArray) -> State:
        state, blueprint = super().init(key), self.blueprint
        if blueprint.agent.behaviour_threshold:
            net = dataclasses.replace(blueprint.net, noisy=False)
            plain = dataclasses.replace(blueprint, net=net, ensemble=EnsembleConfig())
            behaviour = ValueNetwork(plain, 1, False, jax.random.split(key, 5)[4])
            actor = state.actor._replace(behaviour=behaviour)
            state = state._replace(actor=actor, behaviour_optimiser=self.optimiser.init(behaviour))
        if rows := blueprint.log_rows:
            frames = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), blueprint.spaces.blank())
            integers, action = (
                jnp.zeros(rows, jnp.int32),
                jnp.zeros((rows, *blueprint.spaces.actions.code_shape), jnp.int32),
            )
            state = state._replace(
                log=Log(frames, action, integers.astype(np.float32), integers.astype(np.int8), integers)
            )
        return state

    def with_actor(self, state: State, actor: ActorState | Start) -> State:
        if isinstance(actor, Start):
            return super().with_actor(state, actor.actor)._replace(log=actor.log)
        return super().with_actor(state, actor)

    def act(
        self,
        actor: ActorState,
        carry: Any,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        return super().act(actor, carry, self._constrained(actor, observation), key, step, mode)

    def measured(self, state: State, log: Log) -> State:
        """With the scales of the whole log, which then stay as they are."""
        size = min(MEASURED_ROWS, len(log.reward))

        def with_block(index: Array, state: State) -> State:
            frames, reward, ending = jax.tree.map(
                lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, index * size, size)[:, None],
                (log.frames, log.reward, log.ending),
            )
            return self.noted(
                state, Transition(frames, None, reward, ending != 0, jnp.roll(frames.age, -1, 0) == 0, frames)
            )

        return jax.lax.fori_loop(0, -(-len(log.reward) // size), with_block, state)  # type: ignore[no-any-return]

    def lowered(self, state: State) -> State:
        """With values that start at the lowest return. An action that was never logged then need not be pulled down."""
        rewards, head = state.actor.rewards, state.actor.online.network.head
        is_plain = (
            isinstance(head, Head) and isinstance(head.output, Dense) and not isinstance(self.distribution, Histogram)
        )
        if not is_plain or rewards.extremes is None or self.loss.conservatism is None or self.loss.cloning:
            return state
        lowest = self.distribution.of_return(rewards.extremes.sums[0] / self.reward_scaler.unit(rewards), None).atoms
        online = eqx.tree_at(
            lambda own: own.network.head.output.bias, state.actor.online, replace_fn=lambda bias: bias + lowest
        )
        return state._replace(actor=state.actor._replace(online=online), target=online)

    def learn_from_log(self, state: State, log: Log, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Metrics]:
        sample_key, update_key = jax.random.split(key)
        batch = self._from_log(log, sample_key, self.blueprint.batch_size)
        return self._learned(self.with_supports(state), batch, update_key, step)

    def learn(self, state: State, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Any, Metrics]:
        """Part of each batch comes from the log (RLPD, arXiv 2302.02948), and only that part is conservative."""
        own_key, log_key, update_key = jax.random.split(key, 3)
        size = self.blueprint.batch_size
        logged = 0 if state.log is None else min(round(self.blueprint.log_share * size), size - 1)
        batch = self.sampler.sample(replay, own_key, size - logged, step)
        if state.log is not None and logged:
            batch = jax.tree.map(
                lambda *parts: jnp.concatenate(parts), self._from_log(state.log, log_key, logged), batch
            )
            extras = batch.window.extras | {"is_logged": jnp.arange(size) < logged}
            batch = batch._replace(window=batch.window._replace(extras=extras))
        state, metrics = self._learned(state, batch, update_key, step)
        return state, replay, metrics

    def _from_log(self, log: Log, key: PRNGKeyArray, count: int) -> Batch:
        row, ensemble = drawn_rows(log, key, count), self.blueprint.ensemble
        window = windows_at(log, row, self.blueprint.stacking)
        if ensemble.mask_probability < 1:  # a row always has the same heads
            keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), row)
            masks = jax.vmap(lambda own: jax.random.bernoulli(own, ensemble.mask_probability, (ensemble.heads,)))(keys)
            window = window._replace(extras={"head_mask": masks})
        return Batch(window, jnp.ones(count, jnp.float32), row)

    def _learned(self, state: State, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Metrics]:
        window = batch.window._replace(next_observation=self._constrained(state.actor, batch.window.next_observation))
        state, _, metrics = self.update(state, self.scaled(state.actor, batch._replace(window=window)), key, step)
        if state.actor.behaviour is not None:
            state, metrics["behaviour_loss"] = self._imitated(state, window, step)
        return state._replace(target=self.follow(state.target, state.actor.online, step, state.updates)), metrics

    def _imitated(self, state: State, window: Window, step: Int[Array, ""]) -> tuple[State, Float[Array, ""]]:
        actor, is_taken = state.actor, self.is_taken(window.action)

        def loss(network: ValueNetwork) -> Float[Array, ""]:
            logs = self._log_behaviour(actor._replace(behaviour=network), window.observation)
            return -jnp.where(is_taken, logs, 0).sum(axis=1).mean()

        value, gradients = jax.value_and_grad(loss)(actor.behaviour)  # type: ignore[arg-type]
        behaviour, optimiser, _ = self.optimiser.step(actor.behaviour, gradients, state.behaviour_optimiser, step)
        return state._replace(actor=actor._replace(behaviour=behaviour), behaviour_optimiser=optimiser), value

    def _log_behaviour(self, actor: ActorState, observation: Observation) -> Float[Array, "batch actions"]:
        assert actor.behaviour is not None
        inputs = self.inputs(actor, observation)
        logits = actor.behaviour.outputs(actor.behaviour.features(inputs.observation, inputs.beside), None)[:, 0, :, 0]
        return log_policy(logits, observation.mask, self.factors)

    def _constrained(self, actor: ActorState, observation: Observation) -> Observation:
        """Its mask allows only what the log's policy would be likely enough to do."""
        if actor.behaviour is None:
            return observation
        logs, factors = self._log_behaviour(actor, observation), self.factors
        most = logs.max(axis=1, keepdims=True) if factors is None else factors.spread(factors.in_rows(logs).max(axis=2))
        is_likely: Bool[Array, "batch actions"] = logs >= most + np.log(
            self.blueprint.agent.behaviour_threshold
        ).astype(np.float32)
        return observation._replace(mask=is_likely if observation.mask is None else is_likely & observation.mask)
