"""From a torso's features to each action's outputs."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.nets.candidates import CandidateFeatures, unshared_gain
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, NoisyDense, transposed
from reverie.spaces.candidates import Candidates

Layer = Dense | NoisyDense
Embedded = Float[Array, "#batch atoms features"]  # IQN's fractions


def dueling(value: Float[Array, "*batch 1 atoms"], advantages: Float[Array, "*batch actions atoms"]) -> Array:
    """Joins the streams, for each example and atom (arXiv 1511.06581, eq. 9)."""
    return value + advantages - advantages.mean(axis=-2, keepdims=True)


class Head(eqx.Module):
    hidden: Layer
    output: Layer
    value_hidden: Layer | None
    value_output: Layer | None
    actions: int = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(
        self, features: int, actions: int, atoms: int, config: NetConfig, key: PRNGKeyArray, shares_input: bool = False
    ) -> None:
        keys, width = iter(jax.random.split(key, 4)), config.hidden[-1]

        def layer(inputs: int, outputs: int, is_output: bool = False) -> Layer:
            made = _layer(inputs, outputs, config, next(keys), is_output)
            return transposed(made) if shares_input and not is_output else made

        self.hidden, self.output = layer(features, width), layer(width, actions * atoms, is_output=True)
        self.value_hidden = layer(features, width) if config.dueling and not config.shared_streams else None
        self.value_output = layer(width, atoms, is_output=True) if config.dueling else None
        self.actions, self.layer_norm = actions, config.layer_norm

    def __call__(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch actions atoms"]:
        hidden = self.hidden(features, relu=True, layer_norm=self.layer_norm)
        outputs = self.output(hidden).reshape(*features.shape[:-1], self.actions, -1)
        if self.value_output is None:
            return outputs
        if self.value_hidden is not None:
            hidden = self.value_hidden(features, relu=True, layer_norm=self.layer_norm)
        return dueling(self.value_output(hidden)[..., None, :], outputs)

    def at_fractions(
        self, features: Float[Array, "batch features"], embedded: Embedded
    ) -> Float[Array, "batch actions atoms"]:
        return self(features[:, None] * embedded)[..., 0].swapaxes(1, 2)


class CandidateHead(eqx.Module):
    """Each candidate's advantage comes from its own features. The value comes from the whole."""

    score: Layer
    hidden: Layer
    value: Layer
    flat: Layer  # a number for each candidate, as a flat network would give
    tilt: Float[Array, " atoms"]  # what that adds to each atom
    others: int = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(
        self, features: tuple[int, ...], found: Candidates, atoms: int, config: NetConfig, key: PRNGKeyArray
    ) -> None:
        (each, whole), keys, width = features, jax.random.split(key, 4), config.hidden[-1]
        others = found.others
        # The other actions may be the first or the last. There is an advantage for either order, and the two add up.
        self.score = _layer(each, (2 if others else 1) * atoms, config, keys[0], is_output=True)
        self.hidden = _layer(whole, width, config, keys[1])
        self.value = _layer(width, (1 + 2 * others) * atoms, config, keys[2], is_output=True)
        self.flat = _layer(width, found.count, config, keys[3], is_output=True)
        self.tilt = jnp.arange(1, atoms + 1, dtype=jnp.float32) / atoms  # a slope, since logits ignore a shift
        self.others, self.layer_norm = others, config.layer_norm

    def __call__(self, features: CandidateFeatures) -> Float[Array, "*batch actions atoms"]:
        scores, hidden = self.score(features.each), self.hidden(features.whole, relu=True, layer_norm=self.layer_norm)
        # By linearity, this is the mean of the scores.
        advantages = scores - self.score(features.mean)[..., None, :]
        of_whole = self.value(hidden).reshape(*hidden.shape[:-1], 1 + 2 * self.others, -1)
        flat = self.flat(hidden)
        flat = unshared_gain(flat.shape[-1]) * flat[..., None] * self.tilt
        if not self.others:
            return of_whole + advantages + flat
        value, before, after = jnp.split(of_whole, [1, 1 + self.others], axis=-2)
        first, last = jnp.split(advantages, 2, axis=-1)
        return value + jnp.concatenate([first + flat, after], axis=-2) + jnp.concatenate([before, last], axis=-2)

    def at_fractions(self, features: CandidateFeatures, embedded: Embedded) -> Float[Array, "batch actions atoms"]:
        of_each, of_whole = jnp.split(embedded, [features.each.shape[-1]], axis=-1)
        each, mean = features.each[:, None] * of_each[:, :, None], features.mean[:, None] * of_each
        return self(CandidateFeatures(each, mean, features.whole[:, None] * of_whole))[..., 0].swapaxes(1, 2)


def _layer(inputs: int, outputs: int, config: NetConfig, key: PRNGKeyArray, is_output: bool = False) -> Layer:
    if config.noisy:
        return NoisyDense.create(inputs, outputs, config, key)
    return Dense.create(inputs, outputs, config.init, key, is_output)
