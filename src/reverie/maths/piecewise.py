"""Piecewise linear schedules."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reverie.config.fields import Schedule


class Piecewise(NamedTuple):
    """A schedule's knots as an array, so that changing them needs no new compilation."""

    knots: Float[np.ndarray, "knots 2"]

    @staticmethod
    def of(schedule: Schedule) -> "Piecewise":
        return Piecewise(np.array(schedule.knots, np.float32))

    def at(self, step: Int[Array, ""] | int) -> Float[Array, ""]:
        # Not `jnp.interp`: its search is a loop, which costs more than a small network's forward pass.
        value = jnp.asarray(self.knots[0, 1])
        for index in range(1, len(self.knots)):
            start, end = self.knots[index - 1], self.knots[index]
            progress = jnp.minimum((step - start[0]) / jnp.maximum(end[0] - start[0], 1), 1)
            value = jnp.where(step > start[0], (1 - progress) * start[1] + progress * end[1], value)
        return value
