"""What each head learns towards: n-step or backward targets, with Munchausen's terms and the ensemble's bonuses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.protocol import Blueprint, traced
from reverie.agents.value.backups import Munchausen, greedy_backup
from reverie.agents.value.bonuses import Bonus
from reverie.agents.value.distributions import Backup, Distribution, Target
from reverie.agents.value.estimators import Estimator, Inputs, Outputs, TrainingInputs, Values
from reverie.maths.backward import NO_ACTION, Steps, backward_targets
from reverie.maths.moments import Moments
from reverie.maths.returns import n_step_return


class TargetMemory(NamedTuple):
    """What one update leaves for the next. None for whatever the settings do not need."""

    immediate_bonus: Moments | None = None
    next_bonus: Moments | None = None
    later_targets: Float[Array, " heads"] | None = None  # of the step streamed last
    later_action: Int[Array, ""] | None = None


class Targets(eqx.Module):
    double: bool = eqx.field(static=True)
    heads: int = eqx.field(static=True)
    gamma: Float[Array, ""]
    munchausen: Munchausen | None
    diffusion: Float[Array, ""] | None
    immediate_bonus: Bonus | None
    next_bonus: Bonus | None

    def __init__(self, blueprint: Blueprint) -> None:
        config = blueprint.agent
        self.double, self.heads = config.double, blueprint.ensemble.heads
        terms = (config.munchausen_temperature, config.munchausen_scale, config.munchausen_floor)
        self.gamma, diffusion, *munchausen = map(traced, (config.gamma, config.diffusion, *terms))
        self.munchausen = Munchausen(*munchausen) if config.munchausen else None
        self.diffusion = diffusion if config.backward else None
        self.immediate_bonus, self.next_bonus = Bonus.pair(blueprint.ensemble)

    def start(self) -> TargetMemory:
        moments = (bonus and bonus.start() for bonus in (self.immediate_bonus, self.next_bonus))
        later = () if self.diffusion is None else (jnp.zeros(self.heads, jnp.float32), jnp.int32(NO_ACTION))
        return TargetMemory(*moments, *later)  # type: ignore[arg-type]

    def __call__(
        self,
        distribution: Distribution,
        online: Estimator,
        target: Estimator,
        memory: TargetMemory,
        inputs: TrainingInputs,
        key: PRNGKeyArray,
    ) -> tuple[Target, TargetMemory]:
        """Targets `[batch, heads]`."""
        window, keys = inputs.window, jax.random.split(key, 6)
        reward, discount = jax.vmap(n_step_return, (0, 0, 0, None))(
            window.rewards, window.length, window.terminated, self.gamma
        )
        reward, mask = jnp.broadcast_to(reward[:, None], (len(reward), self.heads)), window.next_observation.mask
        target = target.with_noise(keys[0])
        outputs, next_values, next_scores = self._next(distribution, online, target, inputs.following, keys[1:5])
        if (factors := online.network.factors) is not None:  # from here on, the greedy action is the only one
            outputs, mask = factors.of_action(outputs, factors.greedy(next_scores, mask))[:, :, None], None
            next_values = next_scores = distribution.mean(outputs, target.support)
        if self.immediate_bonus is not None:
            taken = online.predict(distribution, inputs).taken_values  # compiled into one pass with the loss's
            raw = self.immediate_bonus.uncertainty(taken)[:, None]
            bonus, moments = self.immediate_bonus.weighted(memory.immediate_bonus, raw, jnp.ones_like(window.intact))
            reward, memory = reward + bonus, memory._replace(immediate_bonus=moments)
        if self.munchausen is None:
            backup = each_head(greedy_backup, 0, None, 0, None)(reward, discount, next_scores, mask)
        else:
            values = target.values(distribution, inputs.now, keys[5])
            reward += each_head(self.munchausen.reward_bonus, 0, None, None)(
                values, window.observation.mask, window.action
            )
            backup = each_head(self.munchausen.backup, 0, None, 0, None)(reward, discount, next_scores, mask)
        bonus = jnp.zeros_like(reward)
        if self.next_bonus is not None:
            raw = (backup.policy * self.next_bonus.uncertainty(next_values)[:, None]).sum(axis=-1)
            bonus, moments = self.next_bonus.weighted(memory.next_bonus, raw, window.intact & ~window.terminated)
            memory = memory._replace(next_bonus=moments)
        if self.diffusion is not None:
            return self._backward(memory, inputs, backup, next_values, next_scores, bonus)
        backup = backup._replace(reward=backup.reward + backup.discount * bonus)
        backed_up = each_head(lambda own, atoms: distribution.target(own, atoms, target.support, online.support), 0, 0)
        return backed_up(backup, outputs), memory

    def _next(
        self, distribution: Distribution, online: Estimator, target: Estimator, inputs: Inputs, keys: PRNGKeyArray
    ) -> tuple[Outputs, Values, Values]:
        """The target's outputs and values at the next state, and the scores that choose the action there."""
        features = target.network.features(inputs.observation, inputs.beside)
        fractions = distribution.fractions(keys[0], len(inputs.observation.age), distribution.config.target_quantiles)
        outputs = target.outputs(inputs, fractions, features)
        values = distribution.mean(outputs, target.support)
        if self.double:
            return outputs, values, online.with_noise(keys[1]).scores(distribution, inputs, keys[2])
        if not distribution.redraws_to_choose:
            return outputs, values, distribution.score(outputs, target.support)
        return outputs, values, target.scores(distribution, inputs, keys[3], features)

    def _backward(
        self,
        memory: TargetMemory,
        inputs: TrainingInputs,
        backup: Backup,
        next_values: Values,
        next_scores: Values,
        next_bonus: Float[Array, "batch heads"],
    ) -> tuple[Target, TargetMemory]:
        assert inputs.is_end is not None and memory.later_action is not None
        window = inputs.window
        # A step whose final frame is lost has a wrong target, which must not diffuse.
        actions = jnp.append(memory.later_action, jnp.where(window.intact, window.action, NO_ACTION))
        next_action, mask = jnp.where(inputs.is_end, NO_ACTION, actions[:-1]), window.next_observation.mask
        steps = Steps(backup.reward, backup.discount, next_values, next_scores, mask, next_bonus, next_action)
        axes = Steps(1, 1, 1, 1, None, 1, None)  # type: ignore[arg-type]
        targets = jax.vmap(backward_targets, (axes, 0, None), 1)(steps, memory.later_targets, self.diffusion)  # type: ignore[arg-type]
        return Target(targets[..., None], targets), memory._replace(later_targets=targets[-1], later_action=actions[-1])


def each_head(function: Callable[..., Any], *axes: int | None) -> Callable[..., Any]:
    """`function` of one example and one head, for batches. An axis of None marks an argument that heads share."""
    return jax.vmap(jax.vmap(function, axes))
