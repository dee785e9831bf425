"""One off-policy learner, whose options span DQN, Rainbow, the quantile agents and Munchausen."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Agent, Blueprint, Decision, Metrics, Mode
from reverie.agents.rewards import RewardScaler, RewardStatistics, return_range
from reverie.agents.value.backups import Munchausen, greedy_backup
from reverie.agents.value.distributions import (
    Distribution,
    Histogram,
    Implicit,
    Support,
    Target,
    distribution_for,
)
from reverie.agents.value.network import ValueNetwork
from reverie.maths.piecewise import Piecewise
from reverie.maths.policies import epsilon_greedy, greedy
from reverie.maths.returns import n_step_return
from reverie.nets.dense import with_noise
from reverie.nets.scaler import ObservationMoments, Scaler
from reverie.replay.sampler import Batch, Replay, Sampler
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

SATURATED = 0.25  # a target that loses this much of its mass widens a support that follows the data


class Estimator(NamedTuple):
    """A network, and the support that gives its outputs a meaning. The target keeps the one it was copied with."""

    network: ValueNetwork
    support: Support


class Actor(NamedTuple):
    online: Estimator
    observations: ObservationMoments
    rewards: RewardStatistics


class State(NamedTuple):
    actor: Actor
    target: Estimator
    optimiser: Any


class Draws(NamedTuple):
    """Keys for one pass through a network. None means no noise, or fixed fractions."""

    noise: PRNGKeyArray | None = None
    fractions: PRNGKeyArray | None = None


class ValueAgent(Agent):
    blueprint: Blueprint = eqx.field(static=True)
    distribution: Distribution = eqx.field(static=True)
    scaler: Scaler
    reward_scaler: RewardScaler
    sampler: Sampler
    optimiser: Optimiser
    munchausen: Munchausen | None
    epsilon: Piecewise
    gamma: Float[Array, ""]
    target_period: Int[Array, ""]
    target_rate: Float[Array, ""] | None

    def __init__(self, blueprint: Blueprint) -> None:
        config = blueprint.agent
        self.blueprint, self.distribution = blueprint, distribution_for(config)
        self.scaler = Scaler(
            blueprint.spaces, config.normalise_observations, blueprint.net.elapsed_steps, blueprint.net.centre_pixels
        )
        self.reward_scaler = RewardScaler(
            config.rewards, isinstance(self.distribution, Histogram) and not config.support
        )
        self.sampler, self.optimiser = blueprint.sampler(), Optimiser(blueprint.optimiser)
        terms = (config.munchausen_temperature, config.munchausen_scale, config.munchausen_floor)
        self.munchausen = Munchausen(*map(_traced, terms)) if config.munchausen else None
        self.epsilon, self.gamma = Piecewise.of(config.epsilon), _traced(config.gamma)
        self.target_period = _traced(config.target_period, np.int32)
        self.target_rate = None if config.target_rate is None else _traced(config.target_rate)

    def init(self, key: PRNGKeyArray) -> State:
        network = ValueNetwork(self.blueprint, self.distribution.atoms, isinstance(self.distribution, Implicit), key)
        rewards = self.reward_scaler.start(self.blueprint.envs)
        online = Estimator(network, self._support(rewards))
        return State(Actor(online, self.scaler.start(), rewards), online, self.optimiser.init(network))

    def init_replay(self) -> Replay:
        return self.sampler.empty(self.blueprint.spaces.blank())

    def actor(self, state: State) -> Actor:
        return state.actor._replace(rewards=state.actor.rewards._replace(running_sum=None))

    def with_actor(self, state: State, actor: Actor) -> State:
        rewards = actor.rewards._replace(running_sum=state.actor.rewards.running_sum)
        return state._replace(actor=actor._replace(rewards=rewards), target=actor.online)

    def act(
        self,
        actor: Actor,
        carry: None,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        config, inputs = self.blueprint.agent, self.scaler(actor.observations, observation)
        coin_key, noise_key, fraction_key = jax.random.split(key, 3)
        if mode is Mode.TRAIN:
            values, epsilon = (
                self._values(actor.online, inputs, Draws(noise_key, fraction_key)),
                self.epsilon_at(step),
            )
        else:
            noisy = mode is Mode.EVALUATE and config.eval_noise
            values = self._values(actor.online, inputs, Draws(noise_key if noisy else None))
            if mode is Mode.GREEDY or config.eval_epsilon == 0:
                return Decision(jax.vmap(greedy)(values, observation.mask))
            epsilon = jnp.float32(config.eval_epsilon)
        uniforms = jax.random.uniform(coin_key, (len(values), 2), jnp.float32)
        return Decision(jax.vmap(epsilon_greedy, (0, 0, None, 0))(values, observation.mask, epsilon, uniforms))

    def values(self, actor: Actor, carry: None, observation: Observation) -> Float[Array, "batch actions"]:
        inputs = self.scaler(actor.observations, observation)
        return self._values(actor.online, inputs, Draws()) * self.reward_scaler.unit(actor.rewards)

    def epsilon_at(self, step: Int[Array, ""]) -> Float[Array, ""]:
        if not self.blueprint.agent.random_warmup:
            return self.epsilon.at(step)
        return jnp.where(step < self.blueprint.warmup, 1.0, self.epsilon.at(step - self.blueprint.warmup))

    def observe(self, state: State, replay: Replay, block: Transition, key: PRNGKeyArray) -> tuple[State, Replay]:
        rewards = self.reward_scaler.update(state.actor.rewards, block, self.gamma)
        observations = self.scaler.update(state.actor.observations, block.observation)
        online = state.actor.online._replace(support=self._support(rewards))
        # A fixed support is in the environment's units, so it follows the reward scale in both networks.
        target = state.target._replace(support=online.support) if self.blueprint.agent.support else state.target
        return State(Actor(online, observations, rewards), target, state.optimiser), self.sampler.add(replay, block)

    def learn(
        self, state: State, replay: Replay, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Replay, Metrics]:
        sample_key, target_key, noise_key, fraction_key = jax.random.split(key, 4)
        online, unit = state.actor.online, self.reward_scaler.unit(state.actor.rewards)
        batch = self.sampler.sample(replay, sample_key, self.blueprint.batch_size, step)
        batch = batch._replace(window=self._scaled(state.actor, batch.window))
        targets = self.targets(online, state.target, batch.window, target_key)

        gradient = jax.value_and_grad(self.loss, has_aux=True)
        draws = Draws(noise_key, fraction_key)
        (loss, (losses, outputs)), gradients = gradient(online.network, batch, targets, draws)
        network, optimiser, norm = self.optimiser.step(online.network, gradients, state.optimiser, step)

        values = self.distribution.mean(outputs, online.support)
        errors = targets.mean - values
        replay = self.sampler.reprioritise(replay, batch, jax.vmap(self.distribution.priority)(losses, errors, targets))
        online = online._replace(network=network)
        rewards = state.actor.rewards
        if targets.clipped is not None:
            rewards = self.reward_scaler.include(rewards, jnp.where(targets.clipped > SATURATED, targets.mean, 0))
        state = State(
            Actor(online, state.actor.observations, rewards), self.follow(state.target, online, step), optimiser
        )
        metrics = {
            "loss": loss,
            "mean_q": values.mean() * unit,
            "td_error": jnp.abs(errors).mean() * unit,
            "gradient_norm": norm,
            "epsilon": self.epsilon_at(step),
        }
        if targets.clipped is not None:
            metrics["clipped_targets"] = (targets.clipped > 0.5).mean()
        return state, replay, metrics

    def targets(self, online: Estimator, target: Estimator, window: Window, key: PRNGKeyArray) -> Target:
        """The target of each window, whose observations and rewards are already scaled."""
        config, keys = self.blueprint.agent, jax.random.split(key, 6)
        following = window.next_observation
        reward, discount = jax.vmap(n_step_return, (0, 0, 0, None))(
            window.rewards, window.length, window.terminated, self.gamma
        )
        target = target._replace(network=with_noise(target.network, keys[0]))
        features = target.network.torso(following)
        fractions = self.distribution.fractions(keys[1], len(reward), config.target_quantiles)
        outputs = target.network.outputs(features, fractions)

        if config.double:
            next_values = self._values(online, following, Draws(keys[2], keys[3]))
        elif fractions is not None:
            next_values = self._values_of_features(target, features, keys[4])
        else:
            next_values = self.distribution.mean(outputs, target.support)

        if self.munchausen is None:
            backup = jax.vmap(greedy_backup)(reward, discount, next_values, following.mask)
        else:
            values = self._values(target, window.observation, Draws(fractions=keys[5]))
            reward += jax.vmap(self.munchausen.reward_bonus)(values, window.observation.mask, window.action)
            backup = jax.vmap(self.munchausen.backup)(reward, discount, next_values, following.mask)
        return jax.vmap(self.distribution.target, (0, 0, None, None))(backup, outputs, target.support, online.support)

    def loss(
        self, network: ValueNetwork, batch: Batch, targets: Target, draws: Draws
    ) -> tuple[Float[Array, ""], tuple[Float[Array, " batch"], Float[Array, "batch atoms"]]]:
        """The weighted mean loss; and each example's own loss, and its outputs for the action taken."""
        network = network if draws.noise is None else with_noise(network, draws.noise)
        fractions = self.distribution.fractions(draws.fractions, len(batch.weight), self.blueprint.agent.quantiles)
        outputs = network.outputs(network.torso(batch.window.observation), fractions)
        # A masked sum, because the gradient of indexing is a scatter, which is slow.
        is_taken = batch.window.action[:, None] == jnp.arange(outputs.shape[1])
        taken = jnp.where(is_taken[..., None], outputs, 0).sum(axis=1)
        losses = jax.vmap(self.distribution.loss)(taken, targets, fractions)
        return (batch.weight * losses).mean(), (losses, taken)

    def follow(self, target: Estimator, online: Estimator, step: Int[Array, ""]) -> Estimator:
        """The target network after the update at `step`."""
        if self.target_rate is not None:
            return optax.incremental_update(online, target, self.target_rate)  # type: ignore[no-any-return]
        due = step % self.target_period < self.blueprint.every
        # A loop of zero or one turns: unlike `cond` or `where`, it touches no weight when nothing is due.
        return jax.lax.fori_loop(0, due.astype(jnp.int32), lambda _, __: online, target)  # type: ignore[no-any-return]

    def _scaled(self, actor: Actor, window: Window) -> Window:
        return window._replace(
            observation=self.scaler(actor.observations, window.observation),
            next_observation=self.scaler(actor.observations, window.next_observation),
            rewards=self.reward_scaler(self.reward_scaler.unit(actor.rewards), window.rewards),
        )

    def _values(self, estimator: Estimator, inputs: Observation, draws: Draws) -> Float[Array, "batch actions"]:
        if draws.noise is not None:
            estimator = estimator._replace(network=with_noise(estimator.network, draws.noise))
        return self._values_of_features(estimator, estimator.network.torso(inputs), draws.fractions)

    def _values_of_features(
        self, estimator: Estimator, features: Float[Array, "batch features"], key: PRNGKeyArray | None
    ) -> Float[Array, "batch actions"]:
        config = self.blueprint.agent
        count = config.eval_quantiles if key is None else config.policy_quantiles
        fractions = self.distribution.fractions(key, len(features), count)
        return self.distribution.mean(estimator.network.outputs(features, fractions), estimator.support)

    def _support(self, rewards: RewardStatistics) -> Support:
        if not isinstance(self.distribution, Histogram):
            return None
        unit = self.reward_scaler.unit(rewards)
        if rewards.extremes is None:
            return jnp.array(self.blueprint.agent.support, jnp.float32) / unit
        support = return_range(rewards.extremes, self.gamma) / unit
        # Munchausen's bonus takes the values of poor actions below any real return.
        return support if self.munchausen is None else support.at[0].add(self.munchausen.scale * self.munchausen.floor)


def _traced(value: float, dtype: type = np.float32) -> Any:
    return np.asarray(value, dtype)
