"""Arithmetic on sets of objects with the batch as the last axis.

An object has too few numbers to fill a CPU's vectors, so sums over them are slow when they come last. With the batch
last, every sum is between whole rows. Barriers keep XLA from recomputing a result inside each of its users.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as fenced
from jaxtyping import Array, Float

from reverie.compiler.backend import is_for_cpu
from reverie.nets.dense import Dense, Layers

Objects = Float[Array, "batch objects width"]
Columns = Float[Array, "width objects batch"]
ByHead = Float[Array, "heads size objects batch"]
Pairs = Float[Array, "heads objects queries batch"]

LONGEST_UNROLLED = 16


def turned(x: Float[Array, "first objects last"]) -> Float[Array, "last objects first"]:
    """From `Objects` to `Columns`, or back."""
    return fenced(x.T)  # type: ignore[no-any-return]


def joined(x: Columns, *more: Float[Array, "width #objects #batch"]) -> Columns:
    """Each object's numbers, followed by those of `more`."""
    return jnp.concatenate([x, *(jnp.broadcast_to(own, (len(own), *x.shape[1:])) for own in more)])


def through(layers: Dense | Layers, x: Columns) -> Columns:
    for index, layer in enumerate(layers.layers if isinstance(layers, Layers) else (layers,)):
        rows = (jax.nn.relu(x) if index else x).reshape(len(x), -1)
        x = _affine(layer.matrix, layer.bias, rows).reshape(-1, *x.shape[1:])
    return x


@jax.custom_vjp
def _affine(
    weight: Float[Array, "inputs outputs"], bias: Float[Array, " outputs"], x: Float[Array, "inputs rest"]
) -> Float[Array, "outputs rest"]:
    return fenced(weight.T) @ x + bias[:, None]  # type: ignore[no-any-return]


# One barrier for all three, or XLA leaves the weight's gradient until its operands have left the cache.
_affine.defvjp(
    lambda weight, bias, x: (_affine(weight, bias, x), (weight, x)),
    lambda saved, upstream: fenced((saved[1] @ upstream.T, upstream.sum(axis=1), fenced(saved[0]) @ upstream)),
)


def long_rows(x: Float[Array, "*first objects batch"]) -> Float[Array, "*first rest"]:
    """XLA vectorises a long row better than many of one batch each."""
    return fenced(x.reshape(*x.shape[:-2], -1))  # type: ignore[no-any-return]


def standardised(x: Float[Array, "width rest"], epsilon: float) -> Float[Array, "width rest"]:
    x -= fenced(x.mean(axis=0))
    return x * fenced(jax.lax.rsqrt((x * x).mean(axis=0) + epsilon))  # type: ignore[no-any-return]


@jax.custom_vjp
def products(objects: ByHead, queries: ByHead) -> Pairs:
    """The dot product of each object with each query."""
    if not is_for_cpu():
        return jnp.einsum("hdkb,hdqb->hkqb", objects, queries)
    objects, queries = fenced((objects, queries))
    if objects.shape[1] > LONGEST_UNROLLED:
        return fenced((objects[:, :, :, None] * queries[:, :, None]).sum(axis=1))  # type: ignore[no-any-return]
    terms = (objects[:, index, :, None] * queries[:, index, None] for index in range(objects.shape[1]))
    return fenced(functools.reduce(operator.add, terms))  # type: ignore[no-any-return]


@jax.custom_vjp
def mixtures(weights: Pairs, objects: ByHead) -> ByHead:
    """For each query, the weighted sum of the objects."""
    if not is_for_cpu():
        return jnp.einsum("hkqb,hdkb->hdqb", weights, objects)
    weights, objects = fenced((weights, objects))
    return fenced((weights[:, None] * objects[:, :, :, None]).sum(axis=2))  # type: ignore[no-any-return]


def _mixtures_of_queries(weights: Pairs, queries: ByHead) -> ByHead:
    if not is_for_cpu():
        return mixtures(weights.swapaxes(1, 2), queries)
    weights, queries = fenced((weights, queries))
    return fenced((weights[:, None] * queries[:, :, None]).sum(axis=3))  # type: ignore[no-any-return]


# The derived gradient of an unrolled sum is thirty times slower.
products.defvjp(
    lambda objects, queries: (products(objects, queries), (objects, queries)),
    lambda saved, upstream: (_mixtures_of_queries(upstream, saved[1]), mixtures(upstream, saved[0])),
)
mixtures.defvjp(
    lambda weights, objects: (mixtures(weights, objects), (weights, objects)),
    lambda saved, upstream: (products(saved[1], upstream), _mixtures_of_queries(saved[0], upstream)),
)
