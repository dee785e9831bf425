"""The value network: a torso, IQN's embedding of fractions, and a plain or dueling head."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.protocol import Blueprint
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, NoisyDense, activate
from reverie.nets.torsos import build_torso

Layer = Dense | NoisyDense


def dueling(value: Float[Array, "*batch 1 atoms"], advantages: Float[Array, "*batch actions atoms"]) -> Array:
    """Joins the streams, for each example and atom (arXiv 1511.06581, eq. 9)."""
    return value + advantages - advantages.mean(axis=-2, keepdims=True)


def cosines(fractions: Float[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """cos(πkτ) for k from 1 (arXiv 1806.06923, eq. 4)."""
    return jnp.cos(jnp.pi * jnp.arange(1, count + 1, dtype=jnp.float32) * fractions[..., None])


class Head(eqx.Module):
    hidden: Layer
    output: Layer
    value_hidden: Layer | None
    value_output: Layer | None
    actions: int = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, features: int, actions: int, atoms: int, config: NetConfig, key: PRNGKeyArray) -> None:
        keys, width = iter(jax.random.split(key, 4)), config.hidden[-1]

        def layer(inputs: int, outputs: int, is_output: bool = False) -> Layer:
            if config.noisy:
                return NoisyDense.create(inputs, outputs, config, next(keys))
            return Dense.create(inputs, outputs, config.init, next(keys), is_output)

        self.hidden, self.output = layer(features, width), layer(width, actions * atoms, is_output=True)
        self.value_hidden = layer(features, width) if config.dueling and not config.shared_streams else None
        self.value_output = layer(width, atoms, is_output=True) if config.dueling else None
        self.actions, self.layer_norm = actions, config.layer_norm

    def __call__(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch actions atoms"]:
        hidden = activate(self.hidden(features), self.layer_norm)
        outputs = self.output(hidden).reshape(*features.shape[:-1], self.actions, -1)
        if self.value_output is None:
            return outputs
        if self.value_hidden is not None:
            hidden = activate(self.value_hidden(features), self.layer_norm)
        return dueling(self.value_output(hidden)[..., None, :], outputs)


class ValueNetwork(eqx.Module):
    torso: Any
    embedding: Dense | None
    head: Head

    def __init__(self, blueprint: Blueprint, atoms: int, embeds_fractions: bool, key: PRNGKeyArray) -> None:
        torso_key, embedding_key, head_key = jax.random.split(key, 3)
        config = blueprint.net
        self.torso, features = build_torso(blueprint.spaces, blueprint.stacking.depth, config, torso_key)
        self.embedding = None
        if embeds_fractions:
            self.embedding = Dense.create(blueprint.agent.cosines, features, config.init, embedding_key)
        self.head = Head(features, blueprint.spaces.actions.count, atoms, config, head_key)

    def outputs(
        self, features: Float[Array, "batch features"], fractions: Float[Array, "#batch atoms"] | None
    ) -> Float[Array, "batch actions atoms"]:
        """The head's outputs for the torso's features. With IQN there is an atom for each fraction."""
        if self.embedding is None or fractions is None:
            return self.head(features)
        embedded = jax.nn.relu(self.embedding(cosines(fractions, len(self.embedding.matrix))))
        return self.head(features[:, None] * embedded)[..., 0].swapaxes(1, 2)
