"""What is learned of the return: its mean, a histogram, or its quantiles. Methods take one example."""

import abc
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.config import AgentConfig
from reverie.errors import InputError
from reverie.kernels.calls import fused
from reverie.maths import categorical, hl_gauss
from reverie.maths.losses import huber, midpoints, quantile_loss
from reverie.maths.two_hot import Codec, squash, unsquash

Support = Float[Array, "2"] | None  # the lowest and highest atom of a histogram
Fractions = Float[Array, "#batch atoms"] | None

MEAN = -1.0  # in place of a fraction, it asks IQN's network for the mean


class Backup(NamedTuple):
    """The target is reward + discount · Σ_b policy(b) · (Z(s′, b) + bonus(b))."""

    reward: Float[Array, ""]
    discount: Float[Array, ""]
    policy: Float[Array, " actions"]
    bonus: Float[Array, " actions"] | None = None


class Target(NamedTuple):
    atoms: Float[Array, " atoms"]  # values, or a histogram's masses
    mean: Float[Array, ""]
    clipped: Float[Array, ""] | None = None  # the mass that fell outside the support


@dataclass(frozen=True)
class Distribution(abc.ABC):
    """By default the network's outputs are equally likely values of the return."""

    config: AgentConfig

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return 1

    def fractions(self, key: PRNGKeyArray | None, batch: int, count: int) -> Fractions:
        """Where to query the network, if it takes fractions. Without a key they are fixed."""
        return None

    def mean_fractions(self, key: PRNGKeyArray | None, batch: int) -> Fractions:
        """The same, where only the mean is needed."""
        return None

    @property
    def redraws_to_choose(self) -> bool:
        """Whether the next action is chosen at other fractions than those of its target."""
        return False

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return outputs.mean(axis=-1)

    def score_fractions(self, key: PRNGKeyArray | None, batch: int) -> Fractions:
        """The same, for `score`."""
        return self.mean_fractions(key, batch)

    def score(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        """What actions are chosen by, in acting and in targets."""
        return self.mean(outputs, support)

    def target(self, backup: Backup, outputs: Float[Array, "actions atoms"], source: Support, onto: Support) -> Target:
        """Backs up the target network's `outputs` at the next state."""
        values = outputs if backup.bonus is None else outputs + backup.bonus[:, None]
        atoms = backup.reward + backup.discount * (backup.policy[:, None] * values).sum(axis=0)
        return Target(atoms, self.mean(atoms, onto))

    def of_return(self, value: Float[Array, ""], onto: Support) -> Target:
        """The target for an expected return, where that is all that is learned."""
        return Target(value[None], value)

    @abc.abstractmethod
    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]: ...

    def priority(self, loss: Float[Array, ""], error: Float[Array, ""], target: Target) -> Float[Array, ""]:
        return loss


class Scalar(Distribution):
    """DQN (Mnih et al., Nature 2015)."""

    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]:
        error = target.mean - outputs[0]
        return huber(error, self.config.kappa) if self.config.loss == "huber" else 0.5 * error**2

    def priority(self, loss: Float[Array, ""], error: Float[Array, ""], target: Target) -> Float[Array, ""]:
        return jnp.abs(error)


class SquashedScalar(Scalar):
    """The network learns h(Q), so that large returns do not drown small ones (arXiv 1805.11593)."""

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return unsquash(outputs[..., 0])

    def target(self, backup: Backup, outputs: Float[Array, "actions atoms"], source: Support, onto: Support) -> Target:
        return self.of_return(Scalar(self.config).target(backup, unsquash(outputs), None, None).mean, onto)

    def of_return(self, value: Float[Array, ""], onto: Support) -> Target:
        return Target(squash(value)[None], value)

    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]:
        return super().loss(outputs, target._replace(mean=target.atoms[0]), fractions)

    def priority(self, loss: Float[Array, ""], error: Float[Array, ""], target: Target) -> Float[Array, ""]:
        return jnp.abs(target.atoms[0] - squash(target.mean - error))


class Quantiles(Distribution):
    """QR-DQN (arXiv 1710.10044). With `unbiased_mean`, one more output, the last, learns the mean as DQN would."""

    @property
    def atoms(self) -> int:
        return self.config.quantiles + self.config.unbiased_mean

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return outputs[..., -1] if self.config.unbiased_mean else super().mean(outputs, support)

    def score(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        if self.config.cvar == 1:
            return self.mean(outputs, support)
        count, worst = self.config.quantiles, self.config.cvar * self.config.quantiles
        shares = np.clip(worst - np.arange(count), 0, 1) / worst
        return (outputs[..., :count] * shares.astype(np.float32)).sum(axis=-1)

    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]:
        fractions = midpoints(self.config.quantiles) if fractions is None else fractions
        if not self.config.unbiased_mean:
            return quantile_loss(outputs, fractions, target.atoms, self.config.kappa)
        count = len(outputs) - 1
        of_quantiles = quantile_loss(outputs[:count], fractions[:count], target.atoms[:-1], self.config.kappa)
        return of_quantiles / count + 0.5 * (target.mean - outputs[-1]) ** 2


class Implicit(Quantiles):
    """IQN (arXiv 1806.06923)."""

    @property
    def atoms(self) -> int:
        return 1

    def fractions(self, key: PRNGKeyArray | None, batch: int, count: int) -> Fractions:
        drawn = midpoints(count)[None] if key is None else jax.random.uniform(key, (batch, count), jnp.float32)
        return jnp.pad(drawn, ((0, 0), (0, 1)), constant_values=MEAN) if self.config.unbiased_mean else drawn

    def mean_fractions(self, key: PRNGKeyArray | None, batch: int) -> Fractions:
        if self.config.unbiased_mean:
            return jnp.full((1, 1), MEAN, jnp.float32)
        return self.fractions(key, batch, self.config.eval_quantiles if key is None else self.config.policy_quantiles)

    def score_fractions(self, key: PRNGKeyArray | None, batch: int) -> Fractions:
        if self.config.cvar == 1:
            return self.mean_fractions(key, batch)
        # Evenly spaced, also in training: the best of noisy scores would be the luckiest draw.
        return (
            self.config.cvar
            * midpoints(self.config.eval_quantiles if key is None else self.config.policy_quantiles)[None]
        )

    def score(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return self.mean(outputs, support) if self.config.cvar == 1 else outputs.mean(axis=-1)

    @property
    def redraws_to_choose(self) -> bool:
        return not self.config.unbiased_mean or self.config.cvar < 1


class Histogram(Distribution):
    """C51 (arXiv 1707.06887). The outputs are logits."""

    @property
    def atoms(self) -> int:
        return self.config.atoms

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return _histogram_mean(outputs, self._values(support))

    def target(self, backup: Backup, outputs: Float[Array, "actions atoms"], source: Support, onto: Support) -> Target:
        return _histogram_target(outputs, self._values(source), self._values(onto), backup)

    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]:
        return categorical.cross_entropy(target.atoms, outputs)

    def priority(self, loss: Float[Array, ""], error: Float[Array, ""], target: Target) -> Float[Array, ""]:
        return loss - categorical.entropy(target.atoms) if self.config.kl_priority else loss

    def _values(self, support: Support) -> Float[Array, " atoms"]:
        assert support is not None
        return support[0] + (support[1] - support[0]) * (jnp.arange(self.atoms, dtype=jnp.float32) / (self.atoms - 1))


@fused("histogram_mean")
def _histogram_mean(logits: Float[Array, "*batch atoms"], values: Float[Array, " atoms"]) -> Float[Array, "*batch"]:
    return (jax.nn.softmax(logits) * values).sum(axis=-1)


@fused("histogram_target")
def _histogram_target(
    logits: Float[Array, "actions atoms"], values: Float[Array, " atoms"], atoms: Float[Array, " atoms"], backup: Backup
) -> Target:
    """Backs up histograms over `values`, and projects the result onto `atoms`."""
    masses = jnp.where(backup.policy[:, None] == 0, 0, backup.policy[:, None] * jax.nn.softmax(logits))
    if backup.bonus is None:
        masses = masses.sum(axis=0)  # all actions' atoms coincide, so one projection serves
    else:
        masses, values = masses.ravel(), (values + backup.bonus[:, None]).ravel()
    points = backup.reward + backup.discount * values
    slack = 0.01 * (atoms[1] - atoms[0])
    outside = (points < atoms[0] - slack) | (points > atoms[-1] + slack)
    return Target(categorical.project(points, masses, atoms), (masses * points).sum(), masses.sum(where=outside))


class TwoHot(Histogram):
    """The expected return alone, learned as a classification (arXiv 2106.02097)."""

    def codec(self, support: Support) -> Codec:
        assert support is not None
        return Codec(self.atoms, support, self.config.squash)

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        return self.codec(support).decode(outputs)

    def target(self, backup: Backup, outputs: Float[Array, "actions atoms"], source: Support, onto: Support) -> Target:
        value = Scalar(self.config).target(backup, self.mean(outputs, source)[:, None], None, None).mean
        return self.of_return(value, onto)

    def masses(self, value: Float[Array, ""], support: Support) -> Float[Array, " atoms"]:
        return self.codec(support).encode(value)

    def of_return(self, value: Float[Array, ""], onto: Support) -> Target:
        assert onto is not None
        clipped = jnp.clip(value, onto[0], onto[1])
        is_outside = jnp.abs(value - clipped) > 1e-3 * (onto[1] - onto[0])
        # A support that follows the data widens to the unclipped value.
        return Target(self.masses(clipped, onto), clipped if self.config.support else value, 1.0 * is_outside)

    def loss(self, outputs: Float[Array, " atoms"], target: Target, fractions: Array | None) -> Float[Array, ""]:
        return categorical.cross_entropy(target.atoms, outputs) - categorical.entropy(target.atoms)

    def priority(self, loss: Float[Array, ""], error: Float[Array, ""], target: Target) -> Float[Array, ""]:
        return jnp.abs(error)


class HLGauss(TwoHot):
    """The same, with the mass spread over several bins by a Gaussian (arXiv 2403.03950)."""

    def mean(self, outputs: Float[Array, "*batch atoms"], support: Support) -> Float[Array, "*batch"]:
        edges = self._edges(support)
        return _histogram_mean(outputs, (edges[1:] + edges[:-1]) / 2)

    def masses(self, value: Float[Array, ""], support: Support) -> Float[Array, " atoms"]:
        return hl_gauss.gaussian_masses(value, self._edges(support))

    def _edges(self, support: Support) -> Float[Array, " atoms+1"]:
        assert support is not None
        return hl_gauss.padded_edges(support, self.atoms)


def distribution_for(config: AgentConfig) -> Distribution:
    if config.distribution == "hl-gauss" and config.atoms < hl_gauss.MIN_BINS:
        raise InputError(f"hl-gauss keeps its outer atoms as padding. Give agent.atoms {hl_gauss.MIN_BINS} or more.")
    if config.distribution == "scalar" and config.loss == "huber" and config.kappa == 0:
        raise InputError("agent.kappa = 0 makes the Huber loss zero everywhere. Give a positive kappa.")
    if config.support and (len(config.support) != 2 or config.support[0] >= config.support[1]):
        raise InputError(
            f"agent.support = {list(config.support)} is not a range. Give the lowest return, then the highest."
        )
    kinds: dict[str, type[Distribution]] = {
        "scalar": SquashedScalar if config.squash else Scalar,
        "two-hot": TwoHot,
        "hl-gauss": HLGauss,
        "c51": Histogram,
        "qr": Quantiles,
        "iqn": Implicit,
    }
    return kinds[config.distribution](config)
