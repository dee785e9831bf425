"""Optimism in the target: bonuses from the heads' disagreement (OB2I, arXiv 2105.06022)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.agents.config import EnsembleConfig
from reverie.agents.protocol import traced
from reverie.maths.ensembles import deviation, upside
from reverie.maths.moments import Moments

FIRST_COUNT = 1e-4  # the weight of the starting mean and variance
LEAST_VARIANCE = 1e-8


class Bonus(eqx.Module):
    """One weighted bonus. Its running moments are None unless it is normalised."""

    weight: Float[Array, ""]
    kind: str = eqx.field(static=True)
    normalised: bool = eqx.field(static=True)

    @staticmethod
    def pair(config: EnsembleConfig) -> tuple["Bonus | None", "Bonus | None"]:
        """The immediate bonus and that of the next value; None for one that is off."""

        def bonus(weight: float, normalised: bool) -> Bonus | None:
            is_on = config.bonus != "none" and weight > 0
            return Bonus(traced(weight), config.bonus, normalised) if is_on else None

        return bonus(config.immediate_weight, config.normalise_immediate), bonus(
            config.next_weight, config.normalise_next
        )

    def start(self) -> Moments | None:
        return Moments.start(()) if self.normalised else None

    def uncertainty(self, values: Float[Array, "batch heads *shape"]) -> Float[Array, "batch *shape"]:
        return jax.vmap(deviation if self.kind == "ucb" else upside)(values)

    def weighted(
        self, moments: Moments | None, raw: Float[Array, "batch heads"], counts: Bool[Array, " batch"]
    ) -> tuple[Float[Array, "batch heads"], Moments | None]:
        """Updates the moments by the rows that count, then divides by their deviation. The mean stays in."""
        if moments is None:
            return self.weight * raw, None
        moments = moments.update_where(raw.ravel(), jnp.repeat(counts, raw.shape[1]), FIRST_COUNT)
        return self.weight * raw / jnp.sqrt(moments.variance + LEAST_VARIANCE), moments
