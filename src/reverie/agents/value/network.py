"""The value network: a torso, IQN's embedding of fractions, and one or more plain or dueling heads."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.protocol import Blueprint
from reverie.agents.value.distributions import MEAN
from reverie.compiler.cosines import cos_pi
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, NoisyDense, transposed, with_noise
from reverie.nets.torsos import build_torso
from reverie.spaces.data import Observation

Layer = Dense | NoisyDense
Features = Float[Array, "*torsos batch features"]


def dueling(value: Float[Array, "*batch 1 atoms"], advantages: Float[Array, "*batch actions atoms"]) -> Array:
    """Joins the streams, for each example and atom (arXiv 1511.06581, eq. 9)."""
    return value + advantages - advantages.mean(axis=-2, keepdims=True)


def cosines(fractions: Float[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """cos(πkτ) for k from 1 (arXiv 1806.06923, eq. 4)."""
    return cos_pi(jnp.arange(1, count + 1, dtype=jnp.float32) * fractions[..., None])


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
            own = next(keys)
            made: Layer
            if config.noisy:
                made = NoisyDense.create(inputs, outputs, config, own)
            else:
                made = Dense.create(inputs, outputs, config.init, own, is_output)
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


class ValueNetwork(eqx.Module):
    """With several heads, their arrays are stacked on a first axis; so are those of several torsos."""

    torso: Any
    embedding: Dense | None
    head: Head
    heads: int = eqx.field(static=True)
    torsos: int = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, atoms: int, embeds_fractions: bool, key: PRNGKeyArray) -> None:
        torso_key, embedding_key, head_key = jax.random.split(key, 3)
        config, spaces, self.heads = blueprint.net, blueprint.spaces, blueprint.ensemble.heads
        self.torsos = 1 if blueprint.ensemble.shared_torso else self.heads
        self.torso, features = _stacked(
            lambda own: build_torso(spaces, blueprint.stacking.depth, config, own), self.torsos, torso_key
        )
        self.embedding = None
        if embeds_fractions:
            self.embedding = _stacked(
                lambda own: Dense.create(blueprint.agent.cosines, features, config.init, own),
                self.torsos,
                embedding_key,
            )
        self.head = _stacked(
            lambda own: Head(features, spaces.actions.count, atoms, config, own, self.torsos < self.heads),
            self.heads,
            head_key,
        )

    def with_noise(self, key: PRNGKeyArray) -> "ValueNetwork":
        if self.heads == 1:
            return with_noise(self, key)
        head = jax.vmap(with_noise)(self.head, jax.random.split(key, self.heads))
        return eqx.tree_at(lambda network: network.head, self, head)  # type: ignore[no-any-return]

    def features(self, observation: Observation) -> Features:
        if self.torsos == 1:
            return self.torso(observation)  # type: ignore[no-any-return]
        return jax.vmap(lambda torso: torso(observation))(self.torso)  # type: ignore[no-any-return]

    def outputs(
        self, features: Features, fractions: Float[Array, "#batch atoms"] | None
    ) -> Float[Array, "batch heads actions atoms"]:
        """The heads' outputs for the torso's features. With IQN there is an atom for each fraction."""

        def of_one(embedding: Dense | None, head: Head, own: Array) -> Float[Array, "batch actions atoms"]:
            if embedding is None or fractions is None:
                return head(own)
            embedded = embedding(cosines(fractions, len(embedding.matrix)), relu=True)
            embedded = jnp.where(fractions[..., None] == MEAN, 1, embedded)
            return head(own[:, None] * embedded)[..., 0].swapaxes(1, 2)

        if self.heads == 1:
            return of_one(self.embedding, self.head, features)[:, None]
        axis = None if self.torsos == 1 else 0
        return jax.vmap(of_one, (axis, 0, axis), 1)(self.embedding, self.head, features)

    def with_torso_gradient_divided(self) -> "ValueNetwork":
        """The same network, but the gradient of what its heads share is divided by their number."""
        if self.torsos == self.heads:
            return self
        shared = optax.scale_gradient((self.torso, self.embedding), self.torsos / self.heads)
        return eqx.tree_at(lambda net: (net.torso, net.embedding), self, shared, is_leaf=lambda node: node is None)  # type: ignore[no-any-return]


def _stacked(create: Callable[[PRNGKeyArray], Any], count: int, key: PRNGKeyArray) -> Any:
    return create(key) if count == 1 else eqx.filter_vmap(create)(jax.random.split(key, count))
