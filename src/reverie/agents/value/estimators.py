"""Reads action values from a network, a prior and a distribution."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.value.distributions import Distribution, Fractions, Support
from reverie.agents.value.network import Features, ValueNetwork
from reverie.replay.views import Window
from reverie.spaces.data import Observation

Outputs = Float[Array, "batch heads actions atoms"]
Values = Float[Array, "batch heads actions"]


class Inputs(NamedTuple):
    """A batch of scaled observations, and what the prior adds to any network's outputs for them."""

    observation: Observation
    prior: Float[Array, "batch heads actions #atoms"] | None = None
    beside: Any = None  # what the torso takes beside the observations, such as the candidates' rows


class TrainingInputs(NamedTuple):
    """A batch as the networks see it, and what is drawn or fixed for one update."""

    window: Window  # with scaled rewards
    now: Inputs
    following: Inputs
    is_end: Bool[Array, " batch"] | None  # of an episode, in a backward stream
    fractions: Fractions  # at which the online network is trained
    noise_key: PRNGKeyArray  # of its noisy layers
    unit: Float[Array, ""]  # the raw reward that counts as 1
    step: Int[Array, ""]


class Prediction(NamedTuple):
    """For all actions, and for those taken. The compiler drops what no loss reads."""

    outputs: Outputs
    values: Values
    taken_outputs: Float[Array, "batch heads atoms"]
    taken_values: Float[Array, "batch heads"]
    is_taken: Bool[Array, "batch actions"]


class Estimator(NamedTuple):
    """A network, and the support that gives its outputs a meaning. The target keeps the one it was copied with."""

    network: ValueNetwork
    support: Support

    def with_noise(self, key: PRNGKeyArray | None) -> "Estimator":
        return self if key is None else self._replace(network=self.network.with_noise(key))

    def outputs(self, inputs: Inputs, fractions: Fractions, features: Features | None = None) -> Outputs:
        """Give `features` where the torso has seen these inputs already."""
        features = self.network.features(inputs.observation, inputs.beside) if features is None else features
        outputs = self.network.outputs(features, fractions)
        return outputs if inputs.prior is None else outputs + inputs.prior

    def values(
        self, distribution: Distribution, inputs: Inputs, key: PRNGKeyArray | None, features: Features | None = None
    ) -> Values:
        """Expected returns. `key` draws IQN's fractions; without one they are fixed."""
        fractions = distribution.mean_fractions(key, len(inputs.observation.age))
        return distribution.mean(self.outputs(inputs, fractions, features), self.support)

    def scores(
        self, distribution: Distribution, inputs: Inputs, key: PRNGKeyArray | None, features: Features | None = None
    ) -> Values:
        """What actions are chosen by: `values`, or their CVaR."""
        fractions = distribution.score_fractions(key, len(inputs.observation.age))
        return distribution.score(self.outputs(inputs, fractions, features), self.support)

    def predict(self, distribution: Distribution, inputs: TrainingInputs) -> Prediction:
        outputs = self.with_noise(inputs.noise_key).outputs(inputs.now, inputs.fractions)
        action, factors = inputs.window.action, self.network.factors
        if factors is None:
            # A masked sum, because the gradient of indexing is a scatter, which is slow.
            is_taken = action[:, None] == jnp.arange(outputs.shape[2])
            taken = jnp.where(is_taken[:, None, :, None], outputs, 0).sum(axis=2)
        else:
            is_taken, taken = factors.is_chosen(action), factors.of_action(outputs, action[:, None])
        return Prediction(
            outputs, distribution.mean(outputs, self.support), taken, distribution.mean(taken, self.support), is_taken
        )
