"""The loss of a batch: each head's own for each example, weighted and combined."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.agents.protocol import Blueprint, traced
from reverie.agents.value.distributions import Distribution, Histogram, Target
from reverie.agents.value.estimators import Estimator, TrainingInputs
from reverie.agents.value.factors import Factors
from reverie.agents.value.loss_term import LossTerm
from reverie.agents.value.targets import each_head
from reverie.maths.ensembles import deviation

ERRORS = 3  # mean TD errors that make the unit of CQL's term, if that is more than 1
FORBIDDEN = -1e30  # finite, so that a gradient through it is 0 and not NaN


class Fit(NamedTuple):
    """How near the values of the actions taken are to their targets."""

    values: Float[Array, "batch heads"]
    losses: Float[Array, "batch heads"]  # without weights or the added term
    metrics: dict[str, Float[Array, ""]]


def fit_metrics(
    fit: Fit, targets: Target, unit: Float[Array, ""], counts: Bool[Array, " batch"] | None
) -> dict[str, Array]:
    """Over the examples that count, with values in the environment's units."""
    share = 1.0 if counts is None else jnp.maximum(counts.sum(), 1) / len(counts)

    def mean(numbers: Float[Array, "batch heads"]) -> Float[Array, ""]:
        return (numbers if counts is None else numbers * counts[:, None]).mean() / share

    metrics = {name: total / share for name, total in fit.metrics.items()}
    metrics |= {"mean_q": mean(fit.values) * unit, "td_error": mean(jnp.abs(targets.mean - fit.values)) * unit}
    if fit.values.shape[1] > 1:
        metrics["disagreement"] = deviation(fit.values.T).mean() * unit
    if targets.clipped is not None:
        metrics["clipped_targets"] = mean(targets.clipped > 0.5)
    return metrics


def log_policy(
    values: Float[Array, "batch actions"], mask: Bool[Array, "batch actions"] | None, factors: Factors | None
) -> Float[Array, "batch actions"]:
    """The logarithm of a softmax over the allowed actions, or over each factor's. It is very low for the others."""
    values = values if mask is None else jnp.where(mask, values, FORBIDDEN)
    if factors is None:
        return jax.nn.log_softmax(values)
    rows = jnp.where(factors.actions.is_choice, factors.in_rows(values), FORBIDDEN)
    return values - factors.spread(jax.nn.logsumexp(rows, axis=-1))


def conservative_term(
    values: Float[Array, "batch heads actions"],
    is_taken: Bool[Array, "batch actions"],
    mask: Bool[Array, "batch actions"] | None,
    factors: Factors | None,
) -> Float[Array, "batch heads"]:
    """logsumexp Q(s, ·) − Q(s, a), over the allowed actions (CQL, arXiv 2006.04779)."""
    logs = jax.vmap(lambda own: log_policy(own, None if mask is None else mask | is_taken, factors), 1, 1)(values)
    return -jnp.where(is_taken[:, None], logs, 0).sum(axis=2)


class Loss(eqx.Module):
    cloning: bool = eqx.field(static=True)
    conservatism: Float[Array, ""] | None
    gradient: str = eqx.field(static=True)  # how the heads' gradients are combined
    term: LossTerm | None

    def __init__(self, blueprint: Blueprint) -> None:
        self.cloning = blueprint.agent.cloning
        self.conservatism = traced(blueprint.agent.conservatism) if blueprint.agent.conservatism else None
        self.gradient = blueprint.ensemble.gradient
        self.term = LossTerm(blueprint.agent.loss_term) if blueprint.agent.loss_term else None

    def __call__(
        self,
        distribution: Distribution,
        online: Estimator,
        inputs: TrainingInputs,
        targets: Target,
        weights: Float[Array, " batch"],
    ) -> tuple[Float[Array, ""], Fit]:
        if self.gradient == "torso":
            online = online._replace(network=online.network.with_torso_gradient_divided())
        prediction = online.predict(distribution, inputs)
        losses = each_head(distribution.loss, 0, 0, None)(prediction.taken_outputs, targets, inputs.fractions)
        metrics = {"loss": self._combined(losses, inputs, weights)}
        if self.conservatism is not None:
            # In units of the TD error, since the noise of targets would drown a term of fixed size.
            error = jax.lax.stop_gradient(jnp.abs(targets.mean - prediction.taken_values).mean())
            unit = 1.0 if self.cloning else jnp.maximum(ERRORS * error, 1)
            term = conservative_term(
                prediction.values / unit, prediction.is_taken, inputs.window.observation.mask, online.network.factors
            )
            term = metrics["conservative_loss"] = self._combined(
                term, inputs, weights * inputs.window.extras.get("is_logged", 1)
            )
            weight = self.conservatism * (1 if isinstance(distribution, Histogram) else unit**2)  # as the loss grows
            metrics["loss"] = term if self.cloning else metrics["loss"] + weight * term
        if self.term is not None:
            metrics["loss_term"] = self._combined(self.term(prediction, inputs, targets.mean), inputs, weights)
            metrics["loss"] += metrics["loss_term"]
        return metrics["loss"], Fit(prediction.taken_values, losses, metrics)

    def _combined(
        self, losses: Float[Array, "batch heads"], inputs: TrainingInputs, weights: Float[Array, " batch"]
    ) -> Float[Array, ""]:
        heads, masks = losses.shape[1], inputs.window.extras.get("head_mask")
        scale = {"mean": 1, "mean-over-k": 1 / heads, "torso": heads}[self.gradient]
        return scale * (weights[:, None] * (losses if masks is None else masks * losses)).mean()
