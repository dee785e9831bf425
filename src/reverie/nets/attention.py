"""Attention over sets of objects, and the transformer layer that is built from it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.errors import InputError
from reverie.nets.dense import Dense, Layers

NORM_EPSILON = 1e-3

Objects = Float[Array, "batch objects width"]
Weights = Float[Array, "batch heads queries objects"]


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


class Norm(eqx.Module):
    """Layer normalisation with a learned gain and bias; or nothing, if it is off."""

    gain: Float[Array, " width"] | None
    bias: Float[Array, " width"] | None

    def __init__(self, width: int, is_on: bool) -> None:
        self.gain, self.bias = (jnp.ones(width, jnp.float32), jnp.zeros(width, jnp.float32)) if is_on else (None, None)

    def __call__(self, x: Objects) -> Objects:
        if self.gain is None or self.bias is None:
            return x
        return jax.nn.standardize(x, epsilon=NORM_EPSILON) * self.gain + self.bias


def attention_weights(logits: Float[Array, "*batch objects"], top: int | None) -> Float[Array, "*batch objects"]:
    """A softmax; with `top`, over that many of the largest alone."""
    if top is None or top >= logits.shape[-1]:
        return jax.nn.softmax(logits)
    _, kept = jax.lax.top_k(jax.lax.stop_gradient(logits), top)
    return jax.nn.softmax(logits, where=(kept[..., None] == jnp.arange(logits.shape[-1])).any(axis=-2))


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

    def __call__(self, queries: Objects, objects: Objects, top: int | None = None) -> tuple[Objects, Weights]:
        def by_head(x: Objects) -> Float[Array, "batch heads objects size"]:
            return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

        query, key, value = by_head(self.query(queries)), by_head(self.key(objects)), by_head(self.value(objects))
        weights = attention_weights(query / math.sqrt(key.shape[-1]) @ key.swapaxes(2, 3), top)
        return self.output((weights @ value).swapaxes(1, 2).reshape(*queries.shape[:2], -1)), weights


class SetLayer(eqx.Module):
    """Self-attention, then dense layers for each object. With `given`, those also see that many shared numbers."""

    attention: Attention
    first_norm: Norm
    dense: Layers
    second_norm: Norm

    def __init__(self, width: int, sizes: Sizes, keys: Iterator[PRNGKeyArray], given: int = 0) -> None:
        self.attention, self.dense = Attention(width, width, sizes, keys), sizes.dense(given + width, width, keys)
        self.first_norm, self.second_norm = Norm(width, sizes.norm), Norm(width, sizes.norm)

    def __call__(self, x: Objects, given: Float[Array, "batch given"] | None = None) -> Objects:
        x = self.first_norm(x + self.attention(x, x)[0])
        return self.second_norm(x + self.dense(x if given is None else joined(x, given[:, None])))


class Pooling(eqx.Module):
    """From a set to one vector, whatever the order of its objects."""

    layers: tuple[SetLayer, ...]
    dense: Dense

    def __init__(self, width: int, layers: int, sizes: Sizes, keys: Iterator[PRNGKeyArray]) -> None:
        self.layers = tuple(SetLayer(width, sizes, keys) for _ in range(layers))
        self.dense = Dense.create(width, sizes.width, sizes.init, next(keys))

    def __call__(self, x: Objects) -> Float[Array, "batch size"]:
        for layer in self.layers:
            x = layer(x)
        return jax.nn.relu(self.dense(x)).mean(axis=1)


def joined(x: Objects, *more: Float[Array, "..."]) -> Objects:
    """Each object's numbers, followed by those of `more`, which broadcast over the batch or the objects."""
    return jnp.concatenate([x, *(jnp.broadcast_to(own, (*x.shape[:2], own.shape[-1])) for own in more)], axis=-1)
