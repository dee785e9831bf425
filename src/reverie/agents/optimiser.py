"""Gradient steps: clipping, then Adam, RMSProp or any Optax optimiser, at a scheduled rate."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from reverie.agents.config import OptimiserConfig
from reverie.agents.kinds import OPTIMISERS
from reverie.agents.optax_rule import OptaxRule
from reverie.compiler.barriers import global_norm
from reverie.config.fields import Schedule
from reverie.kernels.calls import fused
from reverie.maths.piecewise import Piecewise

RMSPROP_DECAY = 0.95


class Optimiser(eqx.Module):
    config: OptimiserConfig = eqx.field(static=True)
    optax_rule: OptaxRule | None = eqx.field(static=True)
    learning_rate: Piecewise  # for an optimiser with a rate of its own, the multiple of that rate

    def __init__(self, config: OptimiserConfig, rate_scale: float = 1.0) -> None:
        self.config, self.optax_rule = config, None if config.kind in OPTIMISERS else OptaxRule(config.kind)
        knots = (Schedule.constant(1.0) if self.has_own_rate else config.learning_rate).knots
        self.learning_rate = Piecewise.of(Schedule(tuple((step, rate_scale * level) for step, level in knots)))

    @property
    def has_own_rate(self) -> bool:
        return self.optax_rule is not None and not self.optax_rule.takes_rate

    def init(self, weights: Any) -> Any:
        if self.optax_rule is not None:
            return self.optax_rule.init(weights, self.learning_rate.at(0))
        return self._rule().init(weights)

    def step(self, weights: Any, gradients: Any, state: Any, step: Int[Array, ""]) -> tuple[Any, Any, Float[Array, ""]]:
        """The new weights and state, and the gradients' norm before clipping."""
        config, rate = self.config, self.learning_rate.at(step)
        limits = {"max_norm": config.max_norm, "max_value": config.max_value}
        decay = config.weight_decay or None
        if config.kind == "adam":
            return _adam_step(weights, state, gradients, rate, epsilon=config.epsilon, decay=decay, **limits)
        if self.optax_rule is None:
            return _step(self._rule(), weights, state, gradients, rate, decay, **limits)
        gradients, norm = _clipped(gradients, **limits)
        updates, state = self.optax_rule.update(gradients, state, weights, rate)
        updates = optax.tree.scale(rate, updates) if self.has_own_rate else updates
        return optax.apply_updates(weights, updates), state, norm

    def _rule(self) -> optax.GradientTransformation:
        if self.config.kind == "adam":
            return optax.scale_by_adam(eps=self.config.epsilon)
        return centred_rmsprop(self.config.epsilon, self.config.epsilon_in_root)


def _clipped(gradients: Any, max_norm: float | None, max_value: float | None) -> tuple[Any, Float[Array, ""]]:
    norm = global_norm(gradients)
    if max_norm is not None:
        # Not `optax.clip_by_global_norm`, which would take the norm again, and in the slow way.
        gradients = optax.tree.scale(jnp.minimum(1, max_norm / norm), gradients)
    if max_value is not None:
        gradients = optax.tree.clip(gradients, -max_value, max_value)
    return gradients, norm


def _step(
    rule: optax.GradientTransformation,
    weights: Any,
    state: Any,
    gradients: Any,
    rate: Array,
    decay: float | None,
    **limits: float | None,
) -> tuple[Any, Any, Float[Array, ""]]:
    gradients, norm = _clipped(gradients, **limits)
    directions, state = rule.update(gradients, state)
    weights = weights if decay is None else optax.tree.scale(1 - rate * decay, weights)
    return jax.tree.map(lambda weight, direction: weight - rate * direction, weights, directions), state, norm


@fused("adam", in_place=2)
def _adam_step(
    weights: Any,
    state: Any,
    gradients: Any,
    rate: Array,
    *,
    epsilon: float,
    decay: float | None = None,
    **limits: float | None,
) -> tuple[Any, Any, Float[Array, ""]]:
    return _step(optax.scale_by_adam(eps=epsilon), weights, state, gradients, rate, decay, **limits)


class RMSPropState(NamedTuple):
    mu: Any
    nu: Any


def centred_rmsprop(epsilon: float, in_root: bool) -> optax.GradientTransformation:
    """Like `optax.scale_by_stddev`, which gives NaN when a steady gradient rounds the variance below zero."""

    def direction(gradient: Array, mean: Array, square: Array) -> Array:
        variance = jnp.maximum(square - mean**2, 0)
        return gradient / (jnp.sqrt(variance + epsilon) if in_root else jnp.sqrt(variance) + epsilon)

    def init(weights: Any) -> RMSPropState:
        return RMSPropState(optax.tree.zeros_like(weights), optax.tree.zeros_like(weights))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, RMSPropState]:
        mu = optax.tree.update_moment(gradients, state.mu, RMSPROP_DECAY, 1)
        nu = optax.tree.update_moment(gradients, state.nu, RMSPROP_DECAY, 2)
        return jax.tree.map(direction, gradients, mu, nu), RMSPropState(mu, nu)

    return optax.GradientTransformation(init, update)
