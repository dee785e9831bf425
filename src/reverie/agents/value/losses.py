"""The loss of a batch: each head's own for each example, weighted and combined."""

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from reverie.agents.protocol import Blueprint
from reverie.agents.value.distributions import Distribution, Target
from reverie.agents.value.estimators import Estimator, TrainingInputs
from reverie.agents.value.loss_term import LossTerm
from reverie.agents.value.targets import each_head


class Fit(NamedTuple):
    """How near the values of the actions taken are to their targets."""

    values: Float[Array, "batch heads"]
    losses: Float[Array, "batch heads"]  # without weights or the added term
    metrics: dict[str, Float[Array, ""]]


class Loss(eqx.Module):
    gradient: str = eqx.field(static=True)  # how the heads' gradients are combined
    term: LossTerm | None

    def __init__(self, blueprint: Blueprint) -> None:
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
