"""The user's own term in the value agent's loss. docs/extending.md describes what it is given."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reverie import plugins
from reverie.agents.value.estimators import Prediction, TrainingInputs
from reverie.errors import InputError, describe
from reverie.spaces.data import Observation


class HeadPrediction(NamedTuple):
    """What one head of the online network says. Gradients flow through these."""

    values: Float[Array, "batch actions"]
    taken: Float[Array, " batch"]
    outputs: Float[Array, "batch actions atoms"]


class TermBatch(NamedTuple):
    """Rewards and targets are scaled, like the values."""

    observation: Observation
    action: Int[Array, "batch *factors"]
    mask: Bool[Array, "batch actions"]
    rewards: Float[Array, "batch n"]
    terminated: Bool[Array, " batch"]
    target: Float[Array, " batch"]
    unit: Float[Array, ""]
    step: Int[Array, ""]


class LossTerm(eqx.Module):
    function: Callable[[HeadPrediction, TermBatch], Array] = eqx.field(static=True)

    def __init__(self, reference: str) -> None:
        # A partial can be hashed and holds no leaves, whatever kind of callable is inside it.
        self.function = functools.partial(plugins.load(reference))

    def __call__(
        self, prediction: Prediction, inputs: TrainingInputs, targets: Float[Array, "batch heads"]
    ) -> Float[Array, "batch heads"]:
        window, allowed, is_taken = inputs.window, inputs.window.observation.mask, prediction.is_taken
        # With the action taken, so that a row of replay that was never written allows something too.
        mask = jnp.ones_like(is_taken) if allowed is None else allowed | is_taken
        shared = (inputs.now.observation, window.action, mask, window.rewards, window.terminated)

        def of_head(own: HeadPrediction, target: Float[Array, " batch"]) -> Float[Array, " batch"]:
            return self._checked(own, TermBatch(*shared, target, inputs.unit, inputs.step))

        heads = HeadPrediction(prediction.values, prediction.taken_values, prediction.outputs)
        return jax.vmap(of_head, 1, 1, axis_name="heads")(heads, targets)

    def _checked(self, prediction: HeadPrediction, batch: TermBatch) -> Float[Array, " batch"]:
        try:
            term = jnp.asarray(self.function(prediction, batch))
        except Exception as error:
            raise InputError(
                f"agent.loss_term failed ({describe(error)}). "
                "It must be a pure JAX function of (prediction, batch) that returns an array."
            ) from error
        if term.shape != batch.target.shape:
            raise InputError(
                f"agent.loss_term returned the shape {term.shape}. Return one number for each example, shaped "
                f"{batch.target.shape}; they are weighted and averaged for you."
            )
        return term
