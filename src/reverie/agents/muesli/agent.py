"""Muesli (arXiv 2104.06159)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.assembled import AssembledAgent
from reverie.agents.metrics import clipping_concern
from reverie.agents.muesli.checks import check_options
from reverie.agents.muesli.model import DenseModel, Model, RecurrentModel
from reverie.agents.muesli.targets import AdvantageScale, Estimates, Targets, Unrolled, look_ahead
from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Blueprint, Decision, Metrics, Mode, traced
from reverie.agents.rewards import RewardScaler, RewardStatistics
from reverie.maths.improvement import kl_divergence, log_policy, policy_gradient_loss
from reverie.maths.policies import each_epsilon_greedy, greedy
from reverie.maths.two_hot import IntegerCodec
from reverie.nets.scaler import ObservationMoments, Scaler
from reverie.replay.episodes import EpisodeReplay, EpisodeStream
from reverie.replay.sequences import SequenceSampler
from reverie.spaces.data import Observation, Transition


class ActorState(NamedTuple):
    model: Model  # the target network: the running average of the one that learns
    observations: ObservationMoments
    rewards: RewardStatistics


class State(NamedTuple):
    actor: ActorState
    online: Model
    optimiser: Any
    scale: AdvantageScale


class MuesliAgent(AssembledAgent):
    scaler: Scaler
    reward_scaler: RewardScaler
    sampler: SequenceSampler
    optimiser: Optimiser
    targets: Targets
    target_rate: Float[Array, ""]
    weights: Float[Array, "4"]

    def __init__(self, blueprint: Blueprint) -> None:
        check_options(blueprint)
        agent, config, net = blueprint.agent, blueprint.muesli, blueprint.net
        self.blueprint, self.reward_scaler = blueprint, RewardScaler(agent.rewards, tracks_range=False)
        self.scaler = Scaler.of(blueprint.spaces, agent.normalise_observations, net)
        steps, store = config.roots + config.unroll, EpisodeStream(blueprint.sampler(), discards=False)
        horizon = max(steps, config.horizon) if config.returns == "monte-carlo" else steps
        self.sampler = SequenceSampler(store, steps, horizon, config.recent_steps, config.sampling == "episodes")
        self.optimiser, self.targets = Optimiser(blueprint.optimiser), Targets(config, agent.gamma)
        self.target_rate = traced(agent.target_rate)
        self.weights = traced((config.policy_weight, config.value_weight, config.reward_weight, config.cmpo_weight))

    @property
    def codec(self) -> IntegerCodec:
        return IntegerCodec(self.blueprint.agent.atoms, self.blueprint.agent.unbiased_mean)

    def init(self, key: PRNGKeyArray) -> State:
        model = (RecurrentModel if self.blueprint.muesli.model == "lstm" else DenseModel)(self.blueprint, key)
        actor = ActorState(
            model, self.scaler.start(), self.reward_scaler.start(self.blueprint.streams or self.blueprint.envs)
        )
        return State(actor, model, self.optimiser.init(model), self.targets.start())

    def init_replay(self) -> EpisodeReplay:
        spaces = self.blueprint.spaces
        return self.sampler.store.empty(spaces.blank(), {"behaviour": np.zeros(spaces.actions.count, np.float32)})

    def actor(self, state: State) -> ActorState:
        return state.actor._replace(rewards=state.actor.rewards.portable())

    def with_actor(self, state: State, actor: ActorState) -> State:
        rewards = state.actor.rewards.adopting(actor.rewards)
        return state._replace(actor=actor._replace(rewards=rewards), online=actor.model)

    def act(
        self,
        actor: ActorState,
        carry: None,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        latent = actor.model.represent(self.scaler(actor.observations, observation))
        logits = log_policy(actor.model.logits(latent, "policy", is_root=True), observation.mask)
        if mode is Mode.TRAIN:
            return Decision(jax.random.categorical(key, logits), extras={"behaviour": jnp.exp(logits)})
        if mode is Mode.GREEDY:
            return Decision(jax.vmap(greedy)(logits, observation.mask))
        epsilon = jnp.float32(self.blueprint.agent.eval_epsilon)
        return Decision(each_epsilon_greedy(logits, observation.mask, epsilon, key))

    def values(self, actor: ActorState, carry: None, observation: Observation) -> Float[Array, "batch actions"]:
        return self._estimates(actor, observation).action_values * self.reward_scaler.unit(actor.rewards)

    def policy(
        self, actor: ActorState, carry: None, observation: Observation
    ) -> tuple[Float[Array, "batch actions"], Float[Array, " batch"]]:
        estimates = self._estimates(actor, observation)
        return estimates.policy, estimates.value * self.reward_scaler.unit(actor.rewards)

    def observe(
        self, state: State, replay: EpisodeReplay, block: Transition, key: PRNGKeyArray
    ) -> tuple[State, EpisodeReplay]:
        actor, penalty = state.actor, self.blueprint.muesli.timeout_reward
        if penalty is not None:
            block = block._replace(
                reward=jnp.where(block.truncated, penalty, block.reward),
                terminated=block.terminated | block.truncated,
                truncated=jnp.zeros_like(block.truncated),
            )
        observations = self.scaler.update(actor.observations, block.observation)
        actor = ActorState(
            actor.model, observations, self.reward_scaler.update(actor.rewards, block, self.targets.gamma)
        )
        return state._replace(actor=actor), self.sampler.store.add(replay, block)

    def learn(
        self, state: State, replay: EpisodeReplay, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, EpisodeReplay, Metrics]:
        actor, config, size = state.actor, self.blueprint.muesli, self.blueprint.batch_size
        replayed, unit = math.ceil(round(size * config.replay_share, 6)), self.reward_scaler.unit(actor.rewards)
        batch = self.sampler.sample(replay, key, replayed, size - replayed)
        batch = batch._replace(rewards=self.reward_scaler(actor.rewards, batch.rewards))
        estimates = _by_sequence(self._estimates(actor, _flat(batch.observation)), size)
        targets, scale = self.targets(batch, estimates, state.scale)

        roots = _flat(jax.tree.map(lambda leaf: leaf[:, : config.roots], batch.observation))
        gradients, metrics = jax.grad(self.loss, has_aux=True)(
            state.online, self.scaler(actor.observations, roots), targets
        )
        online, optimiser, norm = self.optimiser.step(state.online, gradients, state.optimiser, step)
        actor = actor._replace(model=optax.incremental_update(online, actor.model, self.target_rate))

        is_root = targets.has_value[0]
        metrics |= _summary("advantage", targets.advantage, is_root) | {
            "advantage_scale": scale.deviation(config.variance_epsilon)[0] * unit,
            "mean_value": estimates.value[:, 0].mean() * unit,
            "clipped_targets": (is_root & self.codec.clips(targets.value[0])).mean(),
            "gradient_norm": norm,
        }
        if not self.optimiser.has_own_rate:
            metrics["learning_rate"] = self.optimiser.learning_rate.at(step)
        return State(actor, online, optimiser, scale), replay, metrics

    def loss(self, model: Model, roots: Observation, targets: Unrolled) -> tuple[Float[Array, ""], dict[str, Array]]:
        """Unrolls the model from each root along the actions taken."""
        config, (policy_weight, value_weight, reward_weight, cmpo_weight) = self.blueprint.muesli, self.weights
        depth, is_root = config.unroll, targets.has_value[0]
        latents = [_by_sequence(model.represent(roots), len(is_root))]
        for action in targets.action:
            latents.append(model.advance(latents[-1], action))
        root, later = latents[0], jax.tree.map(lambda *leaves: jnp.stack(leaves), *latents[1:])

        def at_each_depth(head: str) -> Array:
            return jnp.concatenate([model.logits(root, head, is_root=True)[None], model.logits(later, head)])

        def per_root(terms: Array, counts: Array) -> Array:
            return jnp.where(counts, terms, 0).sum(axis=(-2, -1)) / jnp.maximum(is_root.sum(), 1)

        log_policies = log_policy(at_each_depth("policy"), targets.mask)
        log_taken = (log_policies[0] * targets.action[0]).sum(axis=-1)
        gradient = policy_gradient_loss(log_taken, targets.behaviour, targets.advantage, config.clip == "ratio")
        kl = per_root(kl_divergence(targets.policy, log_policies), targets.has_policy)
        divisors = (depth + 1, depth + 1) if config.kl_weighting == "mean" else (1, depth)
        parts = {
            "policy_gradient_loss": per_root(gradient, is_root),
            "policy_model_loss": cmpo_weight * kl[0] / divisors[0] + kl[1:].sum() / divisors[1],
            "value_loss": per_root(
                self.codec.cross_entropy(targets.value, at_each_depth("value")), targets.has_value
            ).mean(),
            "reward_loss": per_root(
                self.codec.cross_entropy(targets.reward, model.logits(later, "reward")), targets.has_value[1:]
            ).mean(),
        }
        loss = policy_weight * (parts["policy_gradient_loss"] + parts["policy_model_loss"])
        loss += value_weight * parts["value_loss"] + reward_weight * parts["reward_loss"]
        for head in ("policy", "value"):
            parts |= _summary(f"{head}_embedding", model.embedding(root, head, is_root=True), is_root[..., None])
        entropy = -(jnp.exp(log_policies[0]) * log_policies[0]).sum(axis=-1)
        return loss, parts | {"loss": loss, "policy_entropy": per_root(entropy, is_root)}

    def concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        return clipping_concern(metrics, "Raise agent.atoms")

    def _estimates(self, actor: ActorState, observation: Observation) -> Estimates:
        inputs = self.scaler(actor.observations, observation)
        return look_ahead(actor.model, inputs, self.targets.gamma, self.codec)


def _flat(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def _by_sequence(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), tree)


def _summary(name: str, values: Array, counts: Array) -> dict[str, Array]:
    # Those that do not count stand in as the mean.
    counts = jnp.broadcast_to(counts, values.shape)
    mean = jnp.where(counts, values, 0).sum() / jnp.maximum(counts.sum(), 1)
    values = jnp.where(counts, values, mean)
    return {f"{name}_mean": mean, f"{name}_min": values.min(), f"{name}_max": values.max()}
