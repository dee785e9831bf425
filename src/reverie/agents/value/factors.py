"""An action of several factors, whose outputs are a sum of one term for each (DecQN, arXiv 2210.12566).

The network gives outputs for each choice of each factor: those of taking it while the other factors are at their
average. An action's outputs are that average, plus what each of its choices adds. So each factor can choose by itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from reverie.kernels.dense import weighted_sums
from reverie.maths.policies import greedy
from reverie.spaces.actions import Actions

Outputs = Float[Array, "*batch choices atoms"]


class Factors(NamedTuple):
    actions: Actions

    def from_utilities(self, utilities: Outputs) -> Outputs:
        """DecQN's value of an action is the mean of its choices' utilities."""
        means, sizes = self._means(utilities), self.actions.sizes
        if len(set(sizes)) == 1:
            own = (self._by_factor(utilities) - means[..., None, :]).reshape(utilities.shape)
        else:
            own = utilities - means[..., self.actions.factor_of_choice, :]
        return _mean(means) + own / len(sizes)

    def of_action(self, outputs: Outputs, action: Int[Array, "*#batch factors"]) -> Float[Array, "*batch atoms"]:
        average = _mean(outputs)
        return (average + _summed(self.is_chosen(action), outputs - average))[..., 0, :]

    def is_chosen(self, action: Int[Array, "*batch factors"]) -> Bool[Array, "*batch choices"]:
        sizes = np.array(self.actions.sizes)
        own = np.arange(self.actions.width) - np.repeat(self.actions.firsts, sizes)
        return action[..., self.actions.factor_of_choice] == own.astype(np.int32)

    def in_rows(self, numbers: Shaped[Array, "*batch choices"]) -> Shaped[Array, "*batch factors most"]:
        """A short row repeats its last number."""
        sizes = self.actions.sizes
        if len(set(sizes)) == 1:
            return numbers.reshape(*numbers.shape[:-1], len(sizes), sizes[0])
        return numbers[..., self.actions.padded_places]

    def spread(self, numbers: Shaped[Array, "*batch factors"]) -> Shaped[Array, "*batch choices"]:
        """Each factor's number, for each of its choices."""
        return numbers[..., self.actions.factor_of_choice]

    def allowed(self, mask: Bool[Array, "batch choices"] | None, batch: int) -> Bool[Array, "batch factors most"]:
        exists = jnp.broadcast_to(self.actions.is_choice, (batch, *self.actions.is_choice.shape))
        return exists if mask is None else exists & self.in_rows(mask)

    def greedy(
        self, scores: Float[Array, "batch heads choices"], mask: Bool[Array, "batch choices"] | None
    ) -> Int[Array, "batch heads factors"]:
        each = jax.vmap(jax.vmap(jax.vmap(greedy), (0, None)))
        return each(self.in_rows(scores), self.allowed(mask, len(scores)))

    def _by_factor(self, outputs: Outputs) -> Float[Array, "*batch factors most atoms"]:
        sizes = self.actions.sizes
        if len(set(sizes)) == 1:
            return outputs.reshape(*outputs.shape[:-2], len(sizes), sizes[0], -1)
        return outputs[..., self.actions.padded_places, :]

    def _means(self, outputs: Outputs) -> Float[Array, "*batch factors atoms"]:
        return _summed(self.actions.is_choice / np.array(self.actions.sizes)[:, None], self._by_factor(outputs))[
            ..., 0, :
        ]


def _mean(x: Float[Array, "*batch terms atoms"]) -> Float[Array, "*batch 1 atoms"]:
    return _summed(np.full(x.shape[-2], 1 / x.shape[-2]), x)


def _summed(weights: ArrayLike, x: Float[Array, "*batch terms atoms"]) -> Float[Array, "*batch 1 atoms"]:
    weights = jnp.broadcast_to(jnp.asarray(weights, jnp.float32), x.shape[:-1])
    if x.shape[-1] == 1:
        return (weights[..., None] * x).sum(axis=-2, keepdims=True)
    sums = weighted_sums(weights.reshape(-1, 1, x.shape[-2]), x.reshape(-1, *x.shape[-2:]))
    return sums.reshape(*x.shape[:-2], 1, -1)
