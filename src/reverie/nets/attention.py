"""Attention over sets of objects, and the transformer layer that is built from it."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.columns import ByHead, Columns, Pairs, joined, mean_of_objects
from reverie.errors import InputError
from reverie.kernels.columns import affine, attend, layer_norm
from reverie.nets.dense import Dense, Layers

NORM_EPSILON = 1e-3


class Sizes(NamedTuple):
    heads: int  # 0 means one for each channel
    depth: int  # of the dense layers after attention
    width: int
    norm: bool
    init: str
    projection_depth: int = 1  # of queries, keys and values
    projection_width: int = 0

    def dense(self, inputs: int, outputs: int, keys: Iterator[PRNGKeyArray]) -> Layers:
        return Layers((inputs, *(self.width,) * (self.depth - 1), outputs), self.init, keys)


def through(layers: Dense | Layers, x: Columns, relu: bool = False) -> Columns:
    """Applies the layers to each object; with `relu`, one follows the last layer too."""
    *hidden, last = layers.layers if isinstance(layers, Layers) else (layers,)
    for layer in hidden:
        x = affine(x, layer.matrix, layer.bias, relu=True)
    return affine(x, last.matrix, last.bias, relu)


class Norm(eqx.Module):
    """Layer normalisation with a learned gain and bias; or nothing, if it is off."""

    gain: Float[Array, " width"] | None
    bias: Float[Array, " width"] | None

    def __init__(self, width: int, is_on: bool) -> None:
        self.gain, self.bias = (jnp.ones(width, jnp.float32), jnp.zeros(width, jnp.float32)) if is_on else (None, None)

    def __call__(self, x: Columns) -> Columns:
        if self.gain is None or self.bias is None:
            return x
        return layer_norm(x, self.gain, self.bias, NORM_EPSILON)


class Attention(eqx.Module):
    query: Layers
    key: Layers
    value: Layers
    output: Dense
    heads: int = eqx.field(static=True)

    def __init__(self, query_width: int, width: int, sizes: Sizes, keys: Iterator[PRNGKeyArray]) -> None:
        self.heads = sizes.heads or width
        if width % self.heads:
            raise InputError(
                f"net.set_heads = {sizes.heads} does not divide an object's {width} numbers. "
                "Make it divide net.set_features + net.set_positions."
            )
        projection = sizes._replace(depth=sizes.projection_depth, width=sizes.projection_width)
        self.query, self.key, self.value = (projection.dense(own, width, keys) for own in (query_width, width, width))
        self.output = Dense.create(width, width, sizes.init, next(keys))

    def __call__(self, queries: Columns, objects: Columns, top: int | None = None) -> tuple[Columns, Pairs]:
        def by_head(projection: Layers, x: Columns) -> ByHead:
            return through(projection, x).reshape(self.heads, -1, *x.shape[1:])

        query, key, value = by_head(self.query, queries), by_head(self.key, objects), by_head(self.value, objects)
        mixed, weights = attend(query, key, value, top)
        return through(self.output, mixed), weights


class SetLayer(eqx.Module):
    """Self-attention, then dense layers for each object. With `given`, those also see that many shared numbers."""

    attention: Attention
    first_norm: Norm
    dense: Layers
    second_norm: Norm

    def __init__(self, width: int, sizes: Sizes, keys: Iterator[PRNGKeyArray], given: int = 0) -> None:
        self.attention, self.dense = Attention(width, width, sizes, keys), sizes.dense(given + width, width, keys)
        self.first_norm, self.second_norm = Norm(width, sizes.norm), Norm(width, sizes.norm)

    def __call__(self, x: Columns, given: Float[Array, "given 1 batch"] | None = None) -> Columns:
        x = self.first_norm(x + self.attention(x, x)[0])
        return self.second_norm(x + through(self.dense, x if given is None else joined(x, given)))


class Pooling(eqx.Module):
    """From a set to one vector, whatever the order of its objects."""

    layers: tuple[SetLayer, ...]
    dense: Dense

    def __init__(self, width: int, layers: int, sizes: Sizes, keys: Iterator[PRNGKeyArray]) -> None:
        self.layers = tuple(SetLayer(width, sizes, keys) for _ in range(layers))
        self.dense = Dense.create(width, sizes.width, sizes.init, next(keys))

    def __call__(self, x: Columns) -> Float[Array, "batch size"]:
        for layer in self.layers:
            x = layer(x)
        return mean_of_objects(through(self.dense, x, relu=True))
