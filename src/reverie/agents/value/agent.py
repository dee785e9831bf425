"""One off-policy learner, whose options span DQN, Rainbow, the quantile agents, Munchausen and ensembles."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.assembled import AssembledAgent
from reverie.agents.metrics import clipping_concern
from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Blueprint, Decision, Metrics, Mode, traced
from reverie.agents.rewards import RewardScaler
from reverie.agents.value.checks import check_options
from reverie.agents.value.distributions import Distribution, Histogram, Implicit, Target, distribution_for
from reverie.agents.value.estimators import Estimator, Inputs, TrainingInputs, Values
from reverie.agents.value.exploration import Exploration, Exploring, Held, decide
from reverie.agents.value.factors import Factors
from reverie.agents.value.losses import Fit, Loss, fit_metrics
from reverie.agents.value.network import ValueNetwork
from reverie.agents.value.rules import Heads, Rules
from reverie.agents.value.state import ActorState, State
from reverie.agents.value.supports import Supports
from reverie.agents.value.targets import Targets, each_head
from reverie.compiler.control import once_if
from reverie.maths.ensembles import deviation
from reverie.maths.piecewise import Piecewise
from reverie.maths.returns import n_step_return
from reverie.nets.rows import RowScaler
from reverie.nets.scaler import Scaler
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Batch, Sampler
from reverie.replay.stacks import select
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

EpisodeEnds = Bool[Array, " batch"] | None  # in a backward stream


class ValueAgent(AssembledAgent):
    distribution: Distribution = eqx.field(static=True)
    scaler: Scaler
    sampler: Sampler | EpisodeStream
    targets: Targets
    loss: Loss
    optimiser: Optimiser
    rules: Rules
    epsilon: Piecewise
    target_period: Int[Array, ""]
    target_rate: Float[Array, ""] | None

    def __init__(self, blueprint: Blueprint) -> None:
        config, net, sampler = blueprint.agent, blueprint.net, blueprint.sampler()
        self.blueprint, self.distribution = blueprint, distribution_for(config)
        self.scaler = Scaler.of(blueprint.spaces, config.normalise_observations, net)
        self.sampler = EpisodeStream(sampler, config.backward_rest == "discard") if config.backward else sampler
        self.targets, self.loss, self.optimiser = Targets(blueprint), Loss(blueprint), Optimiser(blueprint.optimiser)
        self.rules, self.epsilon = Rules(blueprint.ensemble), Piecewise.of(config.epsilon)
        self.target_period = traced(config.target_period, np.int32)
        self.target_rate = None if config.target_rate is None else traced(config.target_rate)

    def __check_init__(self) -> None:
        check_options(self.blueprint, self.distribution, self.has_memory)

    @property
    def has_memory(self) -> bool:
        return False

    @property
    def factored(self) -> bool:
        return self.blueprint.spaces.actions.factored

    @property
    def factors(self) -> Factors | None:
        return Factors(self.blueprint.spaces.actions) if self.factored else None

    @property
    def row_scaler(self) -> RowScaler:
        return RowScaler(self.scaler.spaces, self.scaler.normalise)

    @property
    def reward_scaler(self) -> RewardScaler:
        follows_data = isinstance(self.distribution, Histogram) and not self.distribution.config.support
        return RewardScaler(self.blueprint.agent.rewards, tracks_range=follows_data)

    @property
    def supports(self) -> Supports:
        return Supports(self.distribution, self.reward_scaler, self.targets)

    def init(self, key: PRNGKeyArray) -> State:
        network = ValueNetwork(self.blueprint, self.distribution.atoms, isinstance(self.distribution, Implicit), key)
        rewards = self.reward_scaler.start(self.blueprint.streams or self.blueprint.envs)
        online = Estimator(network, self.supports.online(rewards))
        actor = ActorState(online, self.scaler.start(), rewards, self._prior(key), self.row_scaler.start())
        return State(actor, online, self.optimiser.init(network), self.targets.start(), jnp.int32(0))

    def init_replay(self) -> Any:
        return self.empty(self.sampler)

    def empty(self, sampler: Sampler | EpisodeStream, **extras: Any) -> Any:
        ensemble = self.blueprint.ensemble
        extras |= {"head_mask": np.zeros(ensemble.heads, bool)} if ensemble.mask_probability < 1 else {}
        return sampler.empty(self.blueprint.spaces.blank(), extras, *self.blueprint.spaces.actions.code_shape)

    def init_carry(self, batch: int) -> Heads | Exploring:
        if self.blueprint.agent.epsilon_hold == 1:
            return self.rules.start(batch)
        zeros = jnp.zeros((batch, *self.blueprint.spaces.actions.code_shape), jnp.int32)
        return Exploring(self.rules.start(batch), Held(zeros, zeros))

    def actor(self, state: State) -> ActorState:
        return state.actor._replace(rewards=state.actor.rewards.portable())

    def with_actor(self, state: State, actor: ActorState) -> State:
        rewards = state.actor.rewards.adopting(actor.rewards)
        return state._replace(actor=actor._replace(rewards=rewards), target=actor.online)

    def act(
        self,
        actor: ActorState,
        carry: Heads | Exploring,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        return self.choose(actor.online, carry, self.inputs(actor, observation), observation, key, step, mode)

    def choose(
        self,
        online: Estimator,
        carry: Heads | Exploring,
        inputs: Inputs,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        config, is_training = self.blueprint.agent, mode is Mode.TRAIN
        coin_key, noise_key, fraction_key, head_key = jax.random.split(key, 4)
        is_noisy = is_training or (mode is Mode.EVALUATE and config.eval_noise)
        online = online.with_noise(noise_key if is_noisy else None)
        values = online.scores(self.distribution, inputs, fraction_key if is_training else None)
        eval_epsilon = jnp.float32(config.eval_epsilon) if mode is Mode.EVALUATE and config.eval_epsilon > 0 else None
        epsilon = self.epsilon_at(step) if is_training else eval_epsilon
        # Warm-up stays plain random play, which the verdict compares with.
        exploration = Exploration(epsilon, config.epsilon_hold, step >= self.blueprint.warmup, coin_key, head_key)
        return decide(values, carry, observation, mode, self.rules, self.factors, exploration)

    def values(self, actor: ActorState, carry: Heads, observation: Observation) -> Float[Array, "batch actions"]:
        return self.in_units(actor, observation).mean(axis=1)

    def uncertainty(self, actor: ActorState, carry: Heads, observation: Observation) -> Float[Array, "batch actions"]:
        if self.blueprint.ensemble.heads == 1:
            return super().uncertainty(actor, carry, observation)
        return jax.vmap(deviation)(self.in_units(actor, observation))

    def epsilon_at(self, step: Int[Array, ""]) -> Float[Array, ""]:
        if not self.blueprint.agent.random_warmup:
            return self.epsilon.at(step)
        return jnp.where(step < self.blueprint.warmup, 1.0, self.epsilon.at(step - self.blueprint.warmup))

    def observe(self, state: State, replay: Any, block: Transition, key: PRNGKeyArray) -> tuple[State, Any]:
        state, replay = self.noted(state, block), self.sampler.add(replay, self.with_masks(block, key))
        if self.has_first_errors and isinstance(self.sampler, Sampler):
            batch = self.scaled(state.actor, self.sampler.newest(replay))
            replay = self.sampler.reprioritise(replay, batch, self.first_errors(state.actor, batch.window))
        return state, replay

    def noted(self, state: State, block: Transition) -> State:
        """With scales that take in these transitions."""
        actor = state.actor._replace(
            observations=self.scaler.update(state.actor.observations, block.observation),
            rewards=self.reward_scaler.update(state.actor.rewards, block, self.targets.gamma),
            rows=self.row_scaler.update(state.actor.rows, block.observation),
        )
        return self.with_supports(state._replace(actor=actor))

    def with_supports(self, state: State) -> State:
        online = state.actor.online._replace(support=self.supports.online(state.actor.rewards))
        target = state.target._replace(
            support=self.supports.target(state.target.support, online.support, state.updates)
        )
        return state._replace(actor=state.actor._replace(online=online), target=target)

    def is_taken(self, action: Int[Array, "..."]) -> Bool[Array, "... actions"]:
        if self.factors is not None:
            return self.factors.is_chosen(action)
        return action[..., None] == np.arange(self.blueprint.spaces.actions.width, dtype=np.int32)

    def with_masks(self, block: Transition, key: PRNGKeyArray) -> Transition:
        """Adds to its extras which heads learn from each transition, unless all do."""
        ensemble, extras = self.blueprint.ensemble, dict(block.extras or {})
        if ensemble.mask_probability < 1:
            shape = (*block.reward.shape, ensemble.heads)
            extras["head_mask"] = jax.random.bernoulli(key, ensemble.mask_probability, shape)
        return block._replace(extras=extras)

    @property
    def has_first_errors(self) -> bool:
        return self.blueprint.replay.prioritized and self.blueprint.replay.first_priority == "actor"

    def first_errors(self, actor: ActorState, window: Window) -> Float[Array, " batch"]:
        """|δ| by the online network alone (Ape-X, arXiv 1803.00933). The rewards are scaled."""
        now, following = (
            actor.online.values(self.distribution, self.inputs(actor, own), None).mean(axis=1)
            for own in (window.observation, window.next_observation)
        )
        reward, discount = jax.vmap(n_step_return, (0, 0, 0, None))(
            window.rewards, window.length, window.terminated, self.targets.gamma
        )
        target = reward + discount * following.max(axis=1, where=window.next_observation.mask, initial=-jnp.inf)
        target = target if actor.online.support is None else jnp.clip(target, *actor.online.support)
        return jnp.abs(target - jnp.take_along_axis(now, window.action[:, None], axis=1)[:, 0])

    def learn(self, state: State, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[State, Any, Metrics]:
        sample_key, update_key = jax.random.split(key)
        if isinstance(self.sampler, Sampler):
            batch = self.sampler.sample(replay, sample_key, self.blueprint.batch_size, step)
            state, priorities, metrics = self.update(state, self.scaled(state.actor, batch), update_key, step)
            replay = self.sampler.reprioritise(replay, batch, priorities)
        else:  # the backward update, which waits for an episode to end
            (batch, is_end, is_ready), replay = self.sampler.take(replay, sample_key, self.blueprint.batch_size)
            updated, _, metrics = self.update(state, self.scaled(state.actor, batch), update_key, step, is_end)
            state = jax.tree.map(lambda new, old: old if new is old else select(is_ready, new, old), updated, state)
            metrics["skipped_updates"] = 1.0 - is_ready
        target = self.follow(state.target, state.actor.online, step, state.updates)
        return state._replace(target=target), replay, metrics

    def update(
        self, state: State, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""], is_end: EpisodeEnds = None
    ) -> tuple[State, Float[Array, " batch"], dict[str, Array]]:
        """One gradient step on a `scaled` batch. Also returns each example's new priority, and what to log."""
        target_key, noise_key, fraction_key = jax.random.split(key, 3)
        inputs = self.training_inputs(state.actor, batch.window, noise_key, fraction_key, step, is_end)
        online = state.actor.online
        targets, memory = self.targets(self.distribution, online, state.target, state.memory, inputs, target_key)
        state, fit, metrics = self.fitted(state._replace(memory=memory), inputs, targets, batch.weight)
        priorities = each_head(self.distribution.priority, 0, 0, 0)(fit.losses, targets.mean - fit.values, targets)
        return state, priorities.mean(axis=1), metrics

    def fitted(
        self, state: State, inputs: TrainingInputs, targets: Target, weights: Float[Array, " batch"]
    ) -> tuple[State, Fit, dict[str, Array]]:
        """After one step down the loss against `targets`."""
        online = state.actor.online

        def loss(network: ValueNetwork) -> tuple[Float[Array, ""], Fit]:
            return self.loss(self.distribution, online._replace(network=network), inputs, targets, weights)

        gradients, fit = jax.grad(loss, has_aux=True)(online.network)
        state, norm = self.stepped(state, gradients, targets, inputs.step)
        return state, fit, self.metrics(inputs, targets, fit) | {"gradient_norm": norm}

    def stepped(
        self, state: State, gradients: ValueNetwork, targets: Target, step: Int[Array, ""]
    ) -> tuple[State, Float[Array, ""]]:
        """After the optimiser's step, and with the gradients' norm."""
        actor = state.actor
        network, optimiser, norm = self.optimiser.step(actor.online.network, gradients, state.optimiser, step)
        rewards = self.supports.widened(actor.rewards, targets)
        actor = actor._replace(online=actor.online._replace(network=network), rewards=rewards)
        return state._replace(actor=actor, optimiser=optimiser, updates=state.updates + 1), norm

    def concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        if metrics.get("skipped_updates") == 1:
            return {
                "skipped": "The backward update needs an episode that has ended, and the replay holds none, so nothing "
                "is learned yet. If episodes are endless, set env.max_steps."
            }
        widen = "Widen agent.support, or set it to none to follow the data"
        return clipping_concern(metrics, widen if self.distribution.config.support else "Set agent.support")

    def inputs(self, actor: ActorState, observation: Observation) -> Inputs:
        scaled, prior = self.scaler(actor.observations, observation), actor.prior
        rows = self.row_scaler(actor.rows, observation)
        if prior is None:
            return Inputs(scaled, beside=rows)
        return Inputs(
            scaled, self.blueprint.ensemble.prior_scale * prior.outputs(prior.features(scaled, rows), None), rows
        )

    def scaled(self, actor: ActorState, batch: Batch) -> Batch:
        """With the rewards that are learned from, in place of the raw ones."""
        rewards = self.reward_scaler(actor.rewards, batch.window.rewards)
        return batch._replace(window=batch.window._replace(rewards=rewards))

    def training_inputs(
        self,
        actor: ActorState,
        window: Window,
        noise_key: PRNGKeyArray,
        fraction_key: PRNGKeyArray,
        step: Int[Array, ""],
        is_end: EpisodeEnds = None,
    ) -> TrainingInputs:
        now, following = self.inputs(actor, window.observation), self.inputs(actor, window.next_observation)
        fractions = self.distribution.fractions(fraction_key, len(window.action), self.distribution.config.quantiles)
        unit = self.reward_scaler.unit(actor.rewards)
        return TrainingInputs(window, now, following, is_end, fractions, noise_key, unit, step)

    def follow(self, target: Estimator, online: Estimator, step: Int[Array, ""], updates: Int[Array, ""]) -> Estimator:
        """The target network after that many updates, the last of them at `step`."""
        if self.target_rate is not None:
            return optax.incremental_update(online, target, self.target_rate)  # type: ignore[no-any-return]
        due = (step % self.target_period < self.blueprint.every) & (updates % self.blueprint.updates == 0)
        return once_if(due, lambda _: online, target)

    def metrics(
        self, inputs: TrainingInputs, targets: Target, fit: Fit, counts: Bool[Array, " batch"] | None = None
    ) -> dict[str, Array]:
        return fit_metrics(fit, targets, inputs.unit, counts) | {"epsilon": self.epsilon_at(inputs.step)}

    def in_units(self, actor: ActorState, observation: Observation) -> Values:
        values = actor.online.values(self.distribution, self.inputs(actor, observation), None)
        return values * self.reward_scaler.unit(actor.rewards)

    def _prior(self, key: PRNGKeyArray) -> ValueNetwork | None:
        """It shifts all of a head's quantiles alike, and each of a histogram's logits on its own."""
        if not self.blueprint.ensemble.prior_scale:
            return None
        plain = dataclasses.replace(self.blueprint, net=dataclasses.replace(self.blueprint.net, noisy=False))
        atoms = self.distribution.atoms if isinstance(self.distribution, Histogram) else 1
        # The network's own keys are the first three of this split.
        return ValueNetwork(plain, atoms, False, jax.random.split(key, 4)[3])
