"""Muesli's networks: a representation, dynamics in the latent space, and heads. They act on any batch axes."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.protocol import Blueprint
from reverie.kernels.lstm import lstm
from reverie.nets.dense import Dense, Layers
from reverie.nets.torsos import build_torso
from reverie.spaces.data import Observation

LEAST_RANGE = 1e-5
DENSE_ENCODER_LAYERS = 5

Vectors = Float[Array, "*batch width"]


class Latent(NamedTuple):
    state: Vectors  # what the policy and the value read
    inner: Vectors  # an LSTM's cell; or the hidden layer of dense dynamics


def min_max(x: Vectors) -> Vectors:
    """Each vector, stretched to run from 0 to 1."""
    low = x.min(axis=-1, keepdims=True)
    return (x - low) / jnp.maximum(x.max(axis=-1, keepdims=True) - low, LEAST_RANGE)


class Model(eqx.Module):
    @abc.abstractmethod
    def represent(self, observation: Observation) -> Latent:
        """Of a batch of scaled stacks."""

    @abc.abstractmethod
    def advance(self, latent: Latent, action: Float[Array, "*batch actions"]) -> Latent:
        """`action` is one-hot, or zero after an episode's end. Its batch axes broadcast with the latent's."""

    @abc.abstractmethod
    def embedding(self, latent: Latent, head: str, is_root: bool) -> Vectors:
        """The input of the head named `policy`, `value` or `reward`."""

    heads: eqx.AbstractVar[dict[str, Layers]]

    def logits(self, latent: Latent, head: str, is_root: bool = False) -> Vectors:
        return self.heads[head](self.embedding(latent, head, is_root))


class RecurrentModel(Model):
    """An encoder and one LSTM step from a zero state; then a second LSTM, whose only input is the action."""

    torso: Any
    last: Dense | None
    first_step: Dense  # from a zero state, the forget gate and the recurrent weights do nothing
    recurrent: Dense
    of_action: Float[Array, "actions gates"]
    projections: dict[str, Layers] | None
    heads: dict[str, Layers]
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        config, net, keys = blueprint.muesli, blueprint.net, iter(jax.random.split(key, 32))
        size, width, actions = net.hidden[-1], config.width, blueprint.spaces.actions.count
        self.torso, features = build_torso(blueprint.spaces, blueprint.stacking.depth, net, next(keys))
        self.last = Dense.create(features, size, net.init, next(keys)) if config.last_layer else None
        limit, self.layer_norm = 1 / math.sqrt(size), net.layer_norm
        self.first_step = Dense.uniform(size if config.last_layer else features, 3 * size, limit, next(keys))
        self.recurrent = Dense.uniform(size, 4 * size, limit, next(keys))
        self.of_action = jax.random.uniform(next(keys), (actions, 4 * size), jnp.float32, -limit, limit)
        names = ("root_policy", "root_value", "policy", "value", "reward")
        self.projections = (
            {name: Layers((size, width, size), net.init, keys) for name in names} if config.projections else None
        )
        self.heads = {
            name: Layers((size, *(width,) * config.head_layers, outputs), net.init, keys)
            for name, outputs in _outputs(blueprint).items()
        }

    def represent(self, observation: Observation) -> Latent:
        x = self.torso(observation)
        x = x if self.last is None else self.last(x, relu=True, layer_norm=self.layer_norm)
        return Latent(*lstm(self.first_step(x), None))

    def advance(self, latent: Latent, action: Float[Array, "*batch actions"]) -> Latent:
        of_action = Dense(self.of_action, jnp.zeros_like(self.recurrent.bias))
        return Latent(*lstm(self.recurrent(latent.state) + of_action(action), latent.inner))

    def embedding(self, latent: Latent, head: str, is_root: bool) -> Vectors:
        if self.projections is None:
            return min_max(latent.state)
        return min_max(jax.nn.relu(self.projections[f"root_{head}" if is_root else head](latent.state)))


class DenseModel(Model):
    """No LSTM: a deep encoder with a linear skip, dense dynamics, and one trunk for the policy and the value."""

    torso: Any
    encoder: Layers
    skip: Dense
    dynamics: Layers
    next_state: Dense
    trunk: Layers
    heads: dict[str, Layers]

    def __init__(self, blueprint: Blueprint, key: PRNGKeyArray) -> None:
        net, keys = blueprint.net, iter(jax.random.split(key, 32))
        size, width, actions = net.hidden[-1], blueprint.muesli.width, blueprint.spaces.actions.count
        self.torso, features = build_torso(blueprint.spaces, blueprint.stacking.depth, net, next(keys))
        self.encoder = Layers((features, *(width,) * (DENSE_ENCODER_LAYERS - 1), size), net.init, keys)
        self.skip = Dense.create(features, size, net.init, next(keys))
        self.dynamics = Layers((size + actions, width, width), net.init, keys)
        self.next_state = Dense.create(width, size, net.init, next(keys))
        self.trunk = Layers((size, width, width), net.init, keys)
        self.heads = {name: Layers((width, outputs), net.init, keys) for name, outputs in _outputs(blueprint).items()}

    def represent(self, observation: Observation) -> Latent:
        x = self.torso(observation)
        state = 2 * min_max(jax.nn.relu(self.encoder(x) + self.skip(x))) - 1
        return Latent(state, jnp.zeros((len(x), len(self.next_state.matrix)), jnp.float32))

    def advance(self, latent: Latent, action: Float[Array, "*batch actions"]) -> Latent:
        batch = jnp.broadcast_shapes(latent.state.shape[:-1], action.shape[:-1])
        inputs = [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (latent.state, action)]
        hidden = jax.nn.relu(self.dynamics(jnp.concatenate(inputs, axis=-1)))
        state = 2 * min_max(jax.nn.relu(self.next_state(hidden))) - 1
        return Latent((state + jax.lax.stop_gradient(state)) / 2, hidden)  # half the gradient, as in MuZero

    def embedding(self, latent: Latent, head: str, is_root: bool) -> Vectors:
        return latent.inner if head == "reward" else jax.nn.relu(self.trunk(latent.state))


def _outputs(blueprint: Blueprint) -> dict[str, int]:
    atoms = blueprint.agent.atoms
    return {"policy": blueprint.spaces.actions.count, "value": atoms, "reward": atoms}
