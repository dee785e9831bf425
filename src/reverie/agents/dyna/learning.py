"""What Dyna and the planners share: a value agent and a model, each with an optimiser and a period of its own."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.assembled import AssembledAgent
from reverie.agents.dyna.checks import check_options
from reverie.agents.dyna.forecasts import Forecast, outcome_diagnostics, outcome_losses
from reverie.agents.metrics import COUNT
from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Blueprint
from reverie.agents.value import state as value_state
from reverie.agents.value.agent import ValueAgent
from reverie.compiler.columns import Columns
from reverie.compiler.control import once_if
from reverie.maths.two_hot import Codec
from reverie.nets.sets import ObjectEncoder, SetTorso
from reverie.replay.sampler import Batch, Replay, Sampler
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

Carry = TypeVar("Carry")
Numbers = dict[str, Array]

FOLLOWING = "next_frame"


class ActorState(NamedTuple):
    value: value_state.ActorState
    model: Any  # None where the environment itself is the model
    reward_range: Float[Array, "2"]  # of the raw rewards seen, zero included


class State(NamedTuple):
    value: value_state.State
    model: Any
    reward_range: Float[Array, "2"]
    optimiser: Any
    updates: Int[Array, ""]
    searches: Float[Array, " figures"] | None = None  # a planner's, over the last cycle


class ModelBased(AssembledAgent):
    value: ValueAgent
    model_optimiser: Optimiser

    def __init__(self, blueprint: Blueprint) -> None:
        check_options(blueprint)
        epsilon = blueprint.dyna.epsilon or blueprint.optimiser.epsilon
        config = dataclasses.replace(blueprint.optimiser, epsilon=epsilon, max_value=blueprint.dyna.max_value)
        self.blueprint, self.value = blueprint, ValueAgent(blueprint)
        self.model_optimiser = Optimiser(config, blueprint.dyna.rate_scale)

    @property
    def sampler(self) -> Sampler:
        assert isinstance(self.value.sampler, Sampler)
        return self.value.sampler

    @abc.abstractmethod
    def new_model(self, objects: ObjectEncoder | None, key: PRNGKeyArray) -> Any: ...

    @abc.abstractmethod
    def forecast(self, actor: ActorState, step: Window, key: PRNGKeyArray) -> tuple[Forecast, Numbers, Numbers]:
        """For real steps: the forecast, each example's losses on the next state, and diagnostics."""

    def init(self, key: PRNGKeyArray) -> State:
        value_key, model_key = jax.random.split(key)
        value = self.value.init(value_key)
        model = self.new_model(objects_of(value.actor), model_key)
        optimiser = None if model is None else self.model_optimiser.init((model, objects_of(value.actor)))
        return State(value, model, jnp.zeros(2, jnp.float32), optimiser, jnp.int32(0))

    def actor(self, state: State) -> ActorState:
        return ActorState(self.value.actor(state.value), state.model, state.reward_range)

    def with_actor(self, state: State, actor: ActorState) -> State:
        value = self.value.with_actor(state.value, actor.value)
        return state._replace(value=value, model=actor.model, reward_range=actor.reward_range)

    def values(self, actor: ActorState, carry: Any, observation: Observation) -> Float[Array, "batch actions"]:
        return self.value.values(actor.value, carry, observation)

    def concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        return self.value.concerns(metrics)

    def real_replay(self) -> Replay:
        """Values never need a terminal frame, so the ring drops it, and a model that does finds it in the extras."""
        extras = {FOLLOWING: self.blueprint.spaces.blank()} if self.blueprint.dyna.terminal_frames else {}
        return self.value.empty(self.sampler, **extras)  # type: ignore[no-any-return]

    def has_next_frame(self, step: Window) -> Bool[Array, " batch"]:
        return ~step.terminated | self.blueprint.dyna.terminal_frames

    def observe_real(self, state: State, replay: Replay, block: Transition, key: PRNGKeyArray) -> tuple[State, Replay]:
        block = block._replace(
            extras={FOLLOWING: block.next_observation} if self.blueprint.dyna.terminal_frames else None
        )
        value, replay = self.value.observe(state.value, replay, block, key)
        low, high = state.reward_range
        seen = jnp.stack([jnp.minimum(low, block.reward.min()), jnp.maximum(high, block.reward.max())])
        return state._replace(value=value, reward_range=seen), replay

    def rewards(self, actor: ActorState) -> Codec:
        """The codec of predicted rewards, on their present range in scaled units."""
        config = self.blueprint.dyna
        if config.reward_support:
            ends = jnp.array(config.reward_support, jnp.float32) / self.unit(actor)
        else:
            low, high = self.value.reward_scaler(actor.value.rewards, actor.reward_range)
            ends = jnp.stack([low, jnp.where(high > low, high, 1)])
        return Codec(config.reward_atoms, ends, config.reward_squash)

    def unit(self, actor: ActorState) -> Float[Array, ""]:
        return self.value.reward_scaler.unit(actor.value.rewards)

    def scaled(self, actor: ActorState, batch: Batch) -> Batch:
        """True rewards as they are learned: scaled, and within the model's range if that is fixed."""
        extras = {name: own for name, own in batch.window.extras.items() if name != FOLLOWING}
        batch = self.value.scaled(actor.value, batch._replace(window=batch.window._replace(extras=extras)))
        if not self.blueprint.dyna.reward_support:
            return batch
        window = batch.window
        is_step = jnp.arange(window.rewards.shape[1]) < window.length[:, None]
        rewards = jnp.where(is_step, jnp.clip(window.rewards, *self.rewards(actor).ends), 0)
        return batch._replace(window=window._replace(rewards=rewards))

    def first_steps(self, actor: ActorState, replay: Replay, batch: Batch) -> Batch:
        """What the model learns from: the first step of each of the batch's windows."""
        window = batch.window if self.sampler.n_step == 1 else self.sampler.windows(replay, batch.slot, 1)
        if self.blueprint.dyna.terminal_frames:
            following = self.blueprint.stacking.push(window.observation, window.extras[FOLLOWING])
            window = window._replace(next_observation=following)
        return self.scaled(actor, batch._replace(window=window))

    def update(
        self, state: State, batch: Batch, steps: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Float[Array, " batch"], Numbers]:
        """Values learn from `batch`, and the model from `steps`. Both gradients come from the same weights."""
        config, objects, updates = self.blueprint.dyna, objects_of(state.value.actor), state.updates + 1
        value_key, model_key = jax.random.split(key)

        def learn_values() -> tuple[Any, Numbers]:
            value, errors, metrics = self.value.update(state.value, batch, value_key, step)
            return (value, errors), metrics

        def learn_model() -> tuple[Any, Numbers]:
            weights = (state.model, objects)
            gradients, metrics = jax.grad(self.model_loss, has_aux=True)(weights, self.actor(state), steps, model_key)
            weights, optimiser, norm = self.model_optimiser.step(weights, gradients, state.optimiser, step)
            return (weights, optimiser), metrics | {"model_gradient_norm": norm}

        (value, errors), metrics = self._now_and_then(
            config.value_every, updates, learn_values, (state.value, batch.weight)
        )
        if state.model is not None:
            idle = ((state.model, objects), state.optimiser)
            ((model, moved), optimiser), more = self._now_and_then(config.model_every, updates, learn_model, idle)
            both = jax.tree.map(lambda own, new, old: own + (new - old), objects_of(value.actor), moved, objects)
            value = value._replace(actor=with_objects(value.actor, both))
            state, metrics = state._replace(model=model, optimiser=optimiser), metrics | more
            if config.value_every == config.model_every == 1:
                metrics["total_loss"] = metrics["loss"] + metrics["model_loss"]
        if objects is not None:
            metrics |= feature_diagnostics(
                objects(self.value.inputs(value.actor, steps.window.observation).observation)
            )
        value = value._replace(target=self.value.follow(value.target, value.actor.online, step, updates))
        return state._replace(value=value, updates=updates), errors, metrics

    def model_loss(
        self, weights: tuple[Any, ObjectEncoder | None], actor: ActorState, steps: Batch, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Numbers]:
        actor, window = ActorState(with_objects(actor.value, weights[1]), weights[0], actor.reward_range), steps.window
        forecast, losses, diagnostics = self.forecast(actor, window, key)
        losses |= outcome_losses(forecast.outcome, window, self.rewards(actor))
        metrics = {name: (steps.weight * loss).mean() for name, loss in losses.items()}
        metrics["model_loss"] = jnp.stack(list(metrics.values())).sum()
        metrics |= diagnostics | outcome_diagnostics(forecast.outcome, window, self.rewards(actor), self.unit(actor))
        return metrics["model_loss"], metrics

    def if_values_learned(self, state: State, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
        """In the update that gave `state`."""
        every = self.blueprint.dyna.value_every
        return change(carry) if every == 1 else once_if(_is_due(every, state.updates), change, carry)

    def _now_and_then(
        self, every: int, updates: Int[Array, ""], work: Callable[[], tuple[Carry, Numbers]], idle: Carry
    ) -> tuple[Carry, Numbers]:
        """Does `work` in one update of `every`. Its metrics count only then."""
        if every <= 1:
            return work() if every else (idle, {})

        def counted(_: object = None) -> tuple[Carry, Numbers]:
            result, metrics = work()
            return result, {name + COUNT: jnp.float32(1) for name in metrics if not name.endswith(COUNT)} | metrics

        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(counted)[1])
        return once_if(_is_due(every, updates), counted, (idle, nothing))


def objects_of(actor: value_state.ActorState) -> ObjectEncoder | None:
    network = actor.online.network
    return network.torso.objects if isinstance(network.torso, SetTorso) and network.torsos == 1 else None


def with_objects(actor: value_state.ActorState, objects: ObjectEncoder | None) -> value_state.ActorState:
    return actor if objects is None else eqx.tree_at(objects_of, actor, objects)


def feature_diagnostics(features: Columns) -> Numbers:
    count = features.shape[1]
    directions = features / jnp.maximum(jnp.linalg.norm(features, axis=0), 1e-12)
    of_all_pairs = (directions.mean(axis=1) ** 2).sum(axis=0).mean()  # each object with itself, too
    return {
        "feature_norm": jnp.abs(features).sum(axis=0).mean(),
        "feature_similarity": (count * of_all_pairs - 1) / max(count - 1, 1),
    }


def _is_due(every: int, updates: Int[Array, ""]) -> Array:
    return (updates % max(every, 1) == 0) & (every > 0)
