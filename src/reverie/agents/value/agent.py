"""One off-policy learner, whose options span DQN, Rainbow, the quantile agents, Munchausen and ensembles."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.metrics import clipping_concern
from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Agent, Blueprint, Decision, Metrics, Mode, traced
from reverie.agents.rewards import RewardScaler, RewardStatistics, return_range
from reverie.agents.value.checks import check_options
from reverie.agents.value.distributions import (
    Distribution,
    Fractions,
    Histogram,
    Implicit,
    Support,
    Target,
    distribution_for,
)
from reverie.agents.value.estimators import Estimator, Inputs, Values
from reverie.agents.value.network import ValueNetwork
from reverie.agents.value.rules import Heads, Rules
from reverie.agents.value.targets import TargetMemory, Targets, TrainingInputs, each_head
from reverie.maths.ensembles import deviation
from reverie.maths.piecewise import Piecewise
from reverie.maths.policies import each_epsilon_greedy, greedy
from reverie.maths.returns import n_step_return
from reverie.nets.scaler import ObservationMoments, Scaler
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Batch, Sampler
from reverie.replay.stacks import select
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

SATURATED = 0.25  # a target that loses this much of its mass widens a support that follows the data

Taken = Float[Array, "batch heads atoms"]  # the outputs for the actions taken


class ActorState(NamedTuple):
    online: Estimator
    observations: ObservationMoments
    rewards: RewardStatistics
    prior: ValueNetwork | None = None  # never trained, and the same for the target


class State(NamedTuple):
    actor: ActorState
    target: Estimator
    optimiser: Any
    memory: TargetMemory
    updates: Int[Array, ""]


class ValueAgent(Agent):
    blueprint: Blueprint = eqx.field(static=True)
    distribution: Distribution = eqx.field(static=True)
    scaler: Scaler
    reward_scaler: RewardScaler
    sampler: Sampler | EpisodeStream
    optimiser: Optimiser
    targets: Targets
    rules: Rules
    epsilon: Piecewise
    target_period: Int[Array, ""]
    target_rate: Float[Array, ""] | None

    def __init__(self, blueprint: Blueprint) -> None:
        check_options(blueprint)
        config, net, sampler = blueprint.agent, blueprint.net, blueprint.sampler()
        self.blueprint, self.distribution = blueprint, distribution_for(config)
        self.scaler = Scaler(blueprint.spaces, config.normalise_observations, net.elapsed_steps, net.centre_pixels)
        self.reward_scaler = RewardScaler(
            config.rewards, isinstance(self.distribution, Histogram) and not config.support
        )
        self.sampler = EpisodeStream(sampler, config.backward_rest == "discard") if config.backward else sampler
        self.optimiser, self.epsilon = Optimiser(blueprint.optimiser), Piecewise.of(config.epsilon)
        self.targets, self.rules = Targets(blueprint, self.distribution), Rules(blueprint.ensemble)
        self.target_period = traced(config.target_period, np.int32)
        self.target_rate = None if config.target_rate is None else traced(config.target_rate)

    def init(self, key: PRNGKeyArray) -> State:
        network = ValueNetwork(self.blueprint, self.distribution.atoms, isinstance(self.distribution, Implicit), key)
        rewards = self.reward_scaler.start(self.blueprint.streams or self.blueprint.envs)
        online = Estimator(network, self._support(rewards))
        actor = ActorState(online, self.scaler.start(), rewards, self._prior(key))
        return State(actor, online, self.optimiser.init(network), self.targets.start(), jnp.int32(0))

    def init_replay(self) -> Any:
        return self.empty(self.sampler)

    def empty(self, sampler: Sampler | EpisodeStream) -> Any:
        ensemble = self.blueprint.ensemble
        extras = {"head_mask": np.zeros(ensemble.heads, bool)} if ensemble.mask_probability < 1 else {}
        return sampler.empty(self.blueprint.spaces.blank(), extras)

    def init_carry(self, batch: int) -> Heads:
        return self.rules.start(batch)

    def actor(self, state: State) -> ActorState:
        return state.actor._replace(rewards=state.actor.rewards.portable())

    def with_actor(self, state: State, actor: ActorState) -> State:
        rewards = state.actor.rewards.adopting(actor.rewards)
        return state._replace(actor=actor._replace(rewards=rewards), target=actor.online)

    def act(
        self,
        actor: ActorState,
        carry: Heads,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        config, mask, is_training = self.blueprint.agent, observation.mask, mode is Mode.TRAIN
        coin_key, noise_key, fraction_key, head_key = jax.random.split(key, 4)
        is_noisy = is_training or (mode is Mode.EVALUATE and config.eval_noise)
        values = actor.online.with_noise(noise_key if is_noisy else None).values(
            self.distribution, self.inputs(actor, observation), fraction_key if is_training else None
        )
        heads = self.rules.redraw(carry, observation.age, head_key)
        scores = jax.vmap(lambda *example: self.rules.scores(mode, *example))(values, mask, heads)
        if not is_training and (mode is Mode.GREEDY or config.eval_epsilon == 0):
            return Decision(jax.vmap(greedy)(scores, mask), heads)
        epsilon = self.epsilon_at(step) if is_training else jnp.float32(config.eval_epsilon)
        return Decision(each_epsilon_greedy(scores, mask, epsilon, coin_key), heads)

    def values(self, actor: ActorState, carry: Heads, observation: Observation) -> Float[Array, "batch actions"]:
        return self._in_units(actor, observation).mean(axis=1)

    def uncertainty(self, actor: ActorState, carry: Heads, observation: Observation) -> Float[Array, "batch actions"]:
        if self.blueprint.ensemble.heads == 1:
            return super().uncertainty(actor, carry, observation)
        return jax.vmap(deviation)(self._in_units(actor, observation))

    def epsilon_at(self, step: Int[Array, ""]) -> Float[Array, ""]:
        if not self.blueprint.agent.random_warmup:
            return self.epsilon.at(step)
        return jnp.where(step < self.blueprint.warmup, 1.0, self.epsilon.at(step - self.blueprint.warmup))

    def observe(self, state: State, replay: Any, block: Transition, key: PRNGKeyArray) -> tuple[State, Any]:
        actor = state.actor
        rewards = self.reward_scaler.update(actor.rewards, block, self.targets.gamma)
        online = actor.online._replace(support=self._support(rewards))
        actor = ActorState(online, self.scaler.update(actor.observations, block.observation), rewards, actor.prior)
        target = state.target._replace(support=self._target_support(state, online.support))
        replay = self.sampler.add(replay, self.with_masks(block, key))
        if self.has_first_errors and isinstance(self.sampler, Sampler):
            batch = self.scaled(actor, self.sampler.newest(replay))
            replay = self.sampler.reprioritise(replay, batch, self.first_errors(actor, batch.window))
        return state._replace(actor=actor, target=target), replay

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
        sample_key, learning_key = jax.random.split(key)
        size = self.blueprint.batch_size
        if isinstance(self.sampler, Sampler):
            batch = self.sampler.sample(replay, sample_key, size, step)
            state, priorities, metrics = self.update(state, self.scaled(state.actor, batch), None, learning_key, step)
            replay = self.sampler.reprioritise(replay, batch, priorities)
        else:
            (batch, is_end, is_ready), replay = self.sampler.take(replay, sample_key, size)
            updated, _, metrics = self.update(state, self.scaled(state.actor, batch), is_end, learning_key, step)
            state = jax.tree.map(lambda new, old: old if new is old else select(is_ready, new, old), updated, state)
            metrics["skipped_updates"] = 1.0 - is_ready
        return (
            state._replace(target=self.follow(state.target, state.actor.online, step, state.updates)),
            replay,
            metrics,
        )

    def concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        if metrics.get("skipped_updates") == 1:
            return {
                "skipped": "The backward update needs an episode that has ended, and the replay holds none, so nothing "
                "is learned yet. If episodes are endless, set env.max_steps."
            }
        widen = "Widen agent.support, or set it to none to follow the data"
        return clipping_concern(metrics, widen if self.blueprint.agent.support else "Set agent.support")

    def update(
        self, state: State, batch: Batch, is_end: Bool[Array, " batch"] | None, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Float[Array, " batch"], dict[str, Array]]:
        """One gradient step on a `scaled` batch. Also returns each example's new priority, and what to log."""
        target_key, noise_key, fraction_key = jax.random.split(key, 3)
        actor, online, lesson = state.actor, state.actor.online, self.lesson(state.actor, batch.window, is_end)
        fractions = self.distribution.fractions(fraction_key, len(batch.weight), self.blueprint.agent.quantiles)
        # The pass comes before the targets, because the immediate bonus needs its values.
        taken, pull_back = jax.vjp(
            lambda network: self.taken(online._replace(network=network).with_noise(noise_key), lesson, fractions),
            online.network,
        )
        values = self.distribution.mean(taken, online.support)
        targets, memory = self.targets(online, state.target, state.memory, lesson, values, target_key)
        (loss, losses), slopes = jax.value_and_grad(self.loss, has_aux=True)(taken, targets, fractions, batch)
        [gradients] = pull_back(slopes)
        if self.blueprint.ensemble.gradient == "torso" and self.blueprint.ensemble.heads > 1:
            gradients = gradients.with_torso_divided()
        network, optimiser, norm = self.optimiser.step(online.network, gradients, state.optimiser, step)

        rewards, errors = actor.rewards, targets.mean - values
        if targets.clipped is not None:
            rewards = self.reward_scaler.include(rewards, jnp.where(targets.clipped > SATURATED, targets.mean, 0))
        priorities = each_head(self.distribution.priority, 0, 0, 0)(losses, errors, targets).mean(axis=1)
        metrics = self._metrics(actor, values, targets) | {
            "loss": loss,
            "gradient_norm": norm,
            "epsilon": self.epsilon_at(step),
        }
        actor = actor._replace(online=online._replace(network=network), rewards=rewards)
        return State(actor, state.target, optimiser, memory, state.updates + 1), priorities, metrics

    def inputs(self, actor: ActorState, observation: Observation) -> Inputs:
        scaled, prior = self.scaler(actor.observations, observation), actor.prior
        if prior is None:
            return Inputs(scaled)
        return Inputs(scaled, self.blueprint.ensemble.prior_scale * prior.outputs(prior.features(scaled), None))

    def scaled(self, actor: ActorState, batch: Batch) -> Batch:
        """With the rewards that are learned from, in place of the raw ones."""
        rewards = self.reward_scaler(actor.rewards, batch.window.rewards)
        return batch._replace(window=batch.window._replace(rewards=rewards))

    def lesson(self, actor: ActorState, window: Window, is_end: Bool[Array, " batch"] | None = None) -> TrainingInputs:
        return TrainingInputs(
            window, self.inputs(actor, window.observation), self.inputs(actor, window.next_observation), is_end
        )

    def taken(self, online: Estimator, lesson: TrainingInputs, fractions: Fractions) -> Taken:
        outputs = online.outputs(lesson.now, fractions)
        # A masked sum, because the gradient of indexing is a scatter, which is slow.
        is_taken = lesson.window.action[:, None] == jnp.arange(outputs.shape[2])
        return jnp.where(is_taken[:, None, :, None], outputs, 0).sum(axis=2)

    def loss(
        self, taken: Taken, targets: Target, fractions: Fractions, batch: Batch
    ) -> tuple[Float[Array, ""], Float[Array, "batch heads"]]:
        """The weighted loss of the batch, and each head's own for each example."""
        ensemble, masks = self.blueprint.ensemble, batch.window.extras.get("head_mask")
        losses = each_head(self.distribution.loss, 0, 0, None)(taken, targets, fractions)
        scale = {"mean": 1, "mean-over-k": 1 / ensemble.heads, "torso": ensemble.heads}[ensemble.gradient]
        return scale * (batch.weight[:, None] * (losses if masks is None else masks * losses)).mean(), losses

    def follow(self, target: Estimator, online: Estimator, step: Int[Array, ""], updates: Int[Array, ""]) -> Estimator:
        """The target network after that many updates, the last of them at `step`."""
        if self.target_rate is not None:
            return optax.incremental_update(online, target, self.target_rate)  # type: ignore[no-any-return]
        due = (step % self.target_period < self.blueprint.every) & (updates % self.blueprint.updates == 0)
        # A loop of zero or one turns: unlike `cond` or `where`, it touches no weight when nothing is due.
        return jax.lax.fori_loop(0, due.astype(jnp.int32), lambda _, __: online, target)  # type: ignore[no-any-return]

    def _metrics(self, actor: ActorState, values: Float[Array, "batch heads"], targets: Target) -> dict[str, Array]:
        unit = self.reward_scaler.unit(actor.rewards)
        metrics = {"mean_q": values.mean() * unit, "td_error": jnp.abs(targets.mean - values).mean() * unit}
        if self.blueprint.ensemble.heads > 1:
            metrics["disagreement"] = deviation(values.T).mean() * unit
        if targets.clipped is not None:
            metrics["clipped_targets"] = (targets.clipped > 0.5).mean()
        return metrics

    def _in_units(self, actor: ActorState, observation: Observation) -> Values:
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

    def _target_support(self, state: State, support: Support) -> Support:
        """A target keeps the support that it was copied with, unless that is fixed in the environment's units."""
        if support is None or self.blueprint.agent.support:
            return support
        return jnp.where(state.updates > 0, state.target.support, support)  # type: ignore[arg-type]

    def _support(self, rewards: RewardStatistics) -> Support:
        if not isinstance(self.distribution, Histogram):
            return None
        unit = self.reward_scaler.unit(rewards)
        if rewards.extremes is None:
            return jnp.array(self.blueprint.agent.support, jnp.float32) / unit
        support = return_range(rewards.extremes, self.targets.gamma) / unit
        # Munchausen's bonus takes the values of poor actions below any real return.
        munchausen = self.targets.munchausen
        return support if munchausen is None else support.at[0].add(munchausen.scale * munchausen.floor)
