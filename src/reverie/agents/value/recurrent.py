"""The value agent with memory: it learns from sequences, with stored state and burn-in (R2D2, ICLR 2019)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.protocol import Blueprint, Decision, Metrics, Mode
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.estimators import Estimator, Inputs
from reverie.agents.value.losses import Fit
from reverie.agents.value.network import ValueNetwork
from reverie.agents.value.state import ActorState, State
from reverie.agents.value.targets import each_head
from reverie.nets.memory import Cells
from reverie.replay.overlapping import OverlappingSequences, SequenceBatch
from reverie.replay.sampler import Replay
from reverie.replay.sequences import Sequences
from reverie.replay.stacks import select
from reverie.replay.views import Window
from reverie.spaces.data import Observation

NO_ACTION = -1
NOW, FOLLOWING = 0, 1


class Carry(NamedTuple):
    """What the agent remembers before it sees an observation."""

    cells: Cells
    action: Int[Array, "batch *factors"]
    steps: Int[Array, " batch"]  # since it started; not the episode's age, because a lost life starts it too


class Unrolled(eqx.Module):
    """Stands in for a torso that has been unrolled already, so that targets and losses treat steps as any others."""

    features: tuple[Float[Array, "steps features"], ...]

    def __call__(self, observation: Observation, which: int) -> Float[Array, "steps features"]:
        return self.features[which]


class RecurrentAgent(ValueAgent):
    sampler: OverlappingSequences  # type: ignore[assignment]

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.sampler = OverlappingSequences(
            blueprint.sampler(), blueprint.replay.burn_in + blueprint.replay.sequence_length
        )

    @property
    def has_memory(self) -> bool:
        return True

    def init_carry(self, batch: int) -> Carry:  # type: ignore[override]
        zeros, shape = (
            jnp.zeros((batch, self.blueprint.net.memory), jnp.float32),
            self.blueprint.spaces.actions.code_shape,
        )
        return Carry(Cells(zeros, zeros), jnp.full((batch, *shape), NO_ACTION, jnp.int32), jnp.zeros(batch, jnp.int32))

    def init_replay(self) -> Replay:
        extras = jax.tree.map(lambda leaf: leaf[0], self._stored(self.init_carry(1)))
        return self.sampler.empty(self.blueprint.spaces.blank(), extras, *self.blueprint.spaces.actions.code_shape)

    def act(
        self,
        actor: ActorState,
        carry: Any,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        carry, actor, inputs, cells = self._after(actor, carry, observation)
        action = self.choose(actor.online, None, inputs, observation, key, step, mode).action.astype(jnp.int32)
        return Decision(action, Carry(cells, action, carry.steps + 1), self._stored(carry))

    def values(self, actor: ActorState, carry: Any, observation: Observation) -> Float[Array, "batch actions"]:
        _, actor, inputs, _ = self._after(actor, carry, observation)
        return actor.online.values(self.distribution, inputs, None)[:, 0] * self.reward_scaler.unit(actor.rewards)

    def learn(self, state: State, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Any, Metrics]:
        sample_key, update_key = jax.random.split(key)
        batch = self.sampler.sample(replay, sample_key, self.blueprint.batch_size, step)
        state, errors, counts, metrics = self.update_on_sequences(state, batch, update_key, step)
        replay = self.sampler.reprioritise(replay, batch, errors, counts)
        return (
            state._replace(target=self.follow(state.target, state.actor.online, step, state.updates)),
            replay,
            metrics,
        )

    def update_on_sequences(
        self, state: State, batch: SequenceBatch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Float[Array, "time batch"], Bool[Array, "time batch"], dict[str, Array]]:
        """One gradient step. Also returns each step's error, and whether that counts."""
        target_key, noise_key, fraction_key = jax.random.split(key, 3)
        actor, sequences, stored = state.actor, batch.sequences, batch.first_extras
        window, later = windows_along(sequences, self.blueprint.agent.n_step)
        # A memory that has just started is exact, and needs no burn-in.
        time, burn_in = (
            jnp.arange(self.sampler.steps + 1)[:, None],
            jnp.where(stored["is_first"], 0, self.blueprint.replay.burn_in),
        )
        counts = ((time >= burn_in) & (time < sequences.length) & sequences.intact)[:-1]
        window = window._replace(rewards=self.reward_scaler(actor.rewards, window.rewards), intact=counts.ravel())
        inputs = self.training_inputs(actor, window, noise_key, fraction_key, step)
        inputs = inputs._replace(
            now=inputs.now._replace(beside=NOW), following=inputs.following._replace(beside=FOLLOWING)
        )
        observations = self.scaler(actor.observations, _in_order_of_time(sequences.observation))
        before = self._flags(jnp.concatenate([stored["action"][None], sequences.action.swapaxes(0, 1)]))

        def unrolled(estimator: Estimator) -> Estimator:
            features = estimator.network.torso.unroll(observations, before, stored["cells"], time == burn_in)
            features = features.reshape(-1, features.shape[-1])
            return _with_features(estimator, features[: len(later)], jax.lax.stop_gradient(features)[later])

        def loss(network: ValueNetwork) -> tuple[Float[Array, ""], tuple[Fit, Any]]:
            online = unrolled(actor.online._replace(network=network))
            fixed = jax.lax.stop_gradient(online)
            targets, _ = self.targets(
                self.distribution, fixed, unrolled(state.target), state.memory, inputs, target_key
            )
            total, fit = self.loss(self.distribution, online, inputs, targets, (counts * batch.weight).ravel())
            return total, (fit, targets)

        gradients, (fit, targets) = jax.grad(loss, has_aux=True)(actor.online.network)
        errors = each_head(self.distribution.priority, 0, 0, 0)(fit.losses, targets.mean - fit.values, targets)
        if targets.clipped is not None:
            targets = targets._replace(clipped=jnp.where(window.intact[:, None], targets.clipped, 0))
        state, norm = self.stepped(state, gradients, targets, step)
        metrics = self.metrics(inputs, targets, fit, window.intact) | {"gradient_norm": norm}
        return state, errors.reshape(counts.shape), counts, metrics

    def _after(
        self, actor: ActorState, carry: Carry, observation: Observation
    ) -> tuple[Carry, ActorState, Inputs, Cells]:
        """The carry that meets `observation`; a network and inputs that give its values; and the cells afterwards."""
        carry = select(observation.age == 0, self.init_carry(len(observation.age)), carry)
        inputs = self.inputs(actor, observation)._replace(beside=NOW)
        features, cells = actor.online.network.torso.step(inputs.observation, self._flags(carry.action), carry.cells)
        return carry, actor._replace(online=_with_features(actor.online, features)), inputs, cells

    def _stored(self, carry: Carry) -> dict[str, Any]:
        stride = -(-self.blueprint.replay.sequence_length // 2)
        return {
            "cells": carry.cells,
            "action": carry.action,
            "is_first": carry.steps == 0,
            "starts": carry.steps % stride == 0,
        }

    def _flags(self, action: Int[Array, "..."]) -> Float[Array, "... actions"]:
        return self.is_taken(action).astype(jnp.float32)


def windows_along(sequences: Sequences, n: int) -> tuple[Window, Int[Array, " steps"]]:
    """The n-step window from each step, in the order `[time, batch]`; and where in that order each one ends."""
    count, steps = sequences.rewards.shape
    time = jnp.arange(steps)[:, None]
    end = jnp.minimum(time + n, sequences.length)
    rewards = jnp.pad(sequences.rewards.T, ((0, n), (0, 0)))
    observations, later = _in_order_of_time(sequences.observation), (end * count + jnp.arange(count)).ravel()
    window = Window(
        observation=jax.tree.map(lambda leaf: leaf[: steps * count], observations),
        action=_in_order_of_time(sequences.action),
        rewards=jnp.stack([rewards[ahead : ahead + steps].ravel() for ahead in range(n)], axis=1),
        length=jnp.maximum(end - time, 1).ravel(),
        terminated=(sequences.terminated & (end == sequences.length)).ravel(),
        next_observation=jax.tree.map(lambda leaf: leaf[later], observations),
        intact=((time < sequences.length) & sequences.intact).ravel(),
        extras={},
    )
    return window, later


def _in_order_of_time(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:]), tree)


def _with_features(estimator: Estimator, *features: Float[Array, "steps features"]) -> Estimator:
    return estimator._replace(network=eqx.tree_at(lambda own: own.torso, estimator.network, Unrolled(features)))
