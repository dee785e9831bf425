"""Dense layers, plain and noisy. They act on the last axis of a batch."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.barriers import standard_normals
from reverie.compiler.products import by_transposed
from reverie.kernels.dense import activate, dense
from reverie.nets.config import NetConfig

Network = TypeVar("Network")

INDEPENDENT_SIGMA = 0.017
FEW_ROWS, LARGE_WEIGHTS = 64, 2**19


class Transposed(NamedTuple):
    """A weight, under a name of its own in saved files."""

    transposed: Float[Array, "outputs inputs"]


class Dense(eqx.Module):
    """A large layer keeps its weight transposed; `products` says why."""

    weight: Float[Array, "inputs outputs"] | Transposed
    bias: Float[Array, " outputs"]

    @staticmethod
    def of(weight: Float[Array, "inputs outputs"], bias: Float[Array, " outputs"]) -> "Dense":
        return Dense(Transposed(weight.T) if weight.size >= LARGE_WEIGHTS else weight, bias)

    @staticmethod
    def create(
        inputs: int, outputs: int, init: str, key: PRNGKeyArray, is_output: bool = False, area: int = 1
    ) -> "Dense":
        """`area` is that of a convolution's kernel, whose fan-out it multiplies."""
        if init == "uniform":
            return Dense.uniform(inputs, outputs, 1 / math.sqrt(inputs), key)
        draw = {
            "orthogonal": jax.nn.initializers.orthogonal(1 if is_output else math.sqrt(2)),
            "he": jax.nn.initializers.he_uniform(),
            "glorot": jax.nn.initializers.variance_scaling(2 * inputs / (inputs + area * outputs), "fan_in", "uniform"),
            "glorot-normal": jax.nn.initializers.glorot_normal(),
        }[init]
        return Dense.of(draw(key, (inputs, outputs), jnp.float32), jnp.zeros(outputs, jnp.float32))

    @staticmethod
    def uniform(inputs: int, outputs: int, limit: float, key: PRNGKeyArray) -> "Dense":
        drawn = jax.random.uniform(key, (inputs + 1, outputs), jnp.float32, -limit, limit)
        return Dense.of(drawn[:-1], drawn[-1])

    @property
    def matrix(self) -> Float[Array, "inputs outputs"]:
        return self.weight.transposed.T if isinstance(self.weight, Transposed) else self.weight

    def __call__(
        self, x: Float[Array, "*batch inputs"], relu: bool = False, layer_norm: bool = False
    ) -> Float[Array, "*batch outputs"]:
        """`layer_norm` comes before the ReLU, and only with it."""
        rows = x.reshape(-1, x.shape[-1])
        if isinstance(self.weight, Transposed):
            product = by_transposed(rows, self.weight.transposed) if len(rows) <= FEW_ROWS else rows @ self.matrix
            y = activate(product + self.bias, relu, layer_norm)
        else:
            y = dense(rows.astype(jnp.result_type(rows, self.weight)), self.weight, self.bias, relu, layer_norm)
        return y.reshape(*x.shape[:-1], -1)


class Layers(eqx.Module):
    """Dense layers with ReLU between them."""

    layers: tuple[Dense, ...]

    def __init__(self, widths: tuple[int, ...], init: str, keys: Iterator[PRNGKeyArray]) -> None:
        self.layers = tuple(Dense.create(*pair, init, next(keys)) for pair in itertools.pairwise(widths))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for layer in self.layers[:-1]:
            x = layer(x, relu=True)
        return self.layers[-1](x)


def key_stream(key: PRNGKeyArray) -> Iterator[PRNGKeyArray]:
    """A key for each layer of a network, however many it has."""
    for round_number in itertools.count():
        yield from jax.random.split(jax.random.fold_in(key, round_number), 64)


class NoisyDense(eqx.Module):
    """A layer with learned noise (arXiv 1706.10295). Called as it is, it uses its mean; see `with_noise`."""

    mean: Dense
    sigma: Dense
    factorised: bool = eqx.field(static=True)

    @staticmethod
    def create(inputs: int, outputs: int, config: NetConfig, key: PRNGKeyArray) -> "NoisyDense":
        factorised = config.noise == "factorised"
        mean = Dense.uniform(inputs, outputs, math.sqrt((1 if factorised else 3) / inputs), key)
        sigma = config.noise_scale / math.sqrt(inputs) if factorised else INDEPENDENT_SIGMA
        return NoisyDense(mean, jax.tree.map(lambda leaf: jnp.full_like(leaf, sigma), mean), factorised)

    def __call__(
        self, x: Float[Array, "*batch inputs"], relu: bool = False, layer_norm: bool = False
    ) -> Float[Array, "*batch outputs"]:
        return self.mean(x, relu, layer_norm)

    @property
    def noise_size(self) -> int:
        inputs, outputs = self.mean.matrix.shape
        return inputs + outputs if self.factorised else (inputs + 1) * outputs

    def perturbed(self, normals: Float[Array, " noise_size"]) -> Dense:
        (inputs, outputs), mean, sigma = self.mean.matrix.shape, self.mean, self.sigma
        order = -1 if isinstance(mean.weight, Transposed) else 1
        if self.factorised:
            noise = jnp.sign(normals) * jnp.sqrt(jnp.abs(normals))
            rows, columns = (noise[:inputs], noise[inputs:])[::order]
            weight_noise, bias_noise = jnp.outer(rows, columns), noise[inputs:]
        else:
            weight_noise, bias_noise = normals[:-outputs].reshape((inputs, outputs)[::order]), normals[-outputs:]
        weight = jax.tree.map(lambda mu, scale: mu + scale * weight_noise, mean.weight, sigma.weight)
        return Dense(weight, mean.bias + sigma.bias * bias_noise)


def with_noise(network: Network, key: PRNGKeyArray) -> Network:
    """`network` with each noisy layer replaced by one draw of it, which a whole batch shares."""

    def is_noisy(node: Any) -> bool:
        return isinstance(node, NoisyDense)

    nodes, structure = jax.tree.flatten(network, is_leaf=is_noisy)
    total = sum(node.noise_size for node in nodes if is_noisy(node))
    if total == 0:
        return network
    normals = standard_normals(key, total)
    for index, node in enumerate(nodes):
        if is_noisy(node):
            nodes[index], normals = node.perturbed(normals[: node.noise_size]), normals[node.noise_size :]
    return jax.tree.unflatten(structure, nodes)  # type: ignore[no-any-return]


def transposed(layer: Network) -> Network:
    """The same layer, stored so that several of them on one input make a single product."""
    return jax.tree.map(  # type: ignore[no-any-return]
        lambda dense: Dense(Transposed(dense.matrix.T), dense.bias), layer, is_leaf=lambda node: isinstance(node, Dense)
    )
