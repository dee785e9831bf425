"""Reads action values from a network, a prior and a distribution."""

from typing import NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.value.distributions import Distribution, Fractions, Support
from reverie.agents.value.network import Features, ValueNetwork
from reverie.spaces.data import Observation

Outputs = Float[Array, "batch heads actions atoms"]
Values = Float[Array, "batch heads actions"]


class Inputs(NamedTuple):
    """A batch of scaled observations, and what the prior adds to any network's outputs for them."""

    observation: Observation
    prior: Float[Array, "batch heads actions #atoms"] | None = None


class Estimator(NamedTuple):
    """A network, and the support that gives its outputs a meaning. The target keeps the one it was copied with."""

    network: ValueNetwork
    support: Support

    def with_noise(self, key: PRNGKeyArray | None) -> "Estimator":
        return self if key is None else self._replace(network=self.network.with_noise(key))

    def outputs(self, inputs: Inputs, fractions: Fractions, features: Features | None = None) -> Outputs:
        """Give `features` where the torso has seen these inputs already."""
        features = self.network.features(inputs.observation) if features is None else features
        outputs = self.network.outputs(features, fractions)
        return outputs if inputs.prior is None else outputs + inputs.prior

    def values(
        self, distribution: Distribution, inputs: Inputs, key: PRNGKeyArray | None, features: Features | None = None
    ) -> Values:
        """Expected returns. `key` draws IQN's fractions; without one they are fixed."""
        fractions = distribution.mean_fractions(key, len(inputs.observation.age))
        return distribution.mean(self.outputs(inputs, fractions, features), self.support)
