"""Arithmetic on sets of objects with the batch as the last axis.

An object has too few numbers to fill a CPU's vectors, so sums over them are slow when they come last. With the batch
last, every sum is between whole rows. Barriers keep XLA from recomputing a result inside each of its users.
"""

import functools
import math
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.compiler.backend import is_for_cpu
from reverie.compiler.barriers import fenced

Objects = Float[Array, "batch objects width"]
Columns = Float[Array, "width objects batch"]
ByHead = Float[Array, "heads size objects batch"]
Pairs = Float[Array, "heads objects queries batch"]

LONGEST_UNROLLED = 16


def turned(x: Float[Array, "first objects last"]) -> Float[Array, "last objects first"]:
    """From `Objects` to `Columns`, or back."""
    return fenced(x.T)


def joined(x: Columns, *more: Float[Array, "width #objects #batch"]) -> Columns:
    """Each object's numbers, followed by those of `more`."""
    return jnp.concatenate([x, *(jnp.broadcast_to(own, (len(own), *x.shape[1:])) for own in more)])


def mean_of_objects(x: Columns) -> Float[Array, "batch width"]:
    return fenced(x.mean(axis=1)).T


def attend(query: ByHead, key: ByHead, value: ByHead, top: int | None) -> tuple[Columns, Pairs]:
    """As `kernels.columns.attend`, where no kernel serves."""
    logits = products(key, query / math.sqrt(key.shape[1]))
    weights = unscaled_weights(_long_rows(logits), top)
    shares = fenced(1 / weights.sum(axis=1, keepdims=True))
    mixed = _long_rows(mixtures(weights.reshape(logits.shape), value)) * shares
    return mixed.reshape(-1, *query.shape[2:]), (weights * shares).reshape(logits.shape)


def unscaled_weights(logits: Float[Array, "heads objects rest"], top: int | None) -> Float[Array, "heads objects rest"]:
    """A softmax over objects, before its division; with `top`, over that many of the largest alone."""
    fixed = jax.lax.stop_gradient(logits)
    weights = jnp.exp(logits - fenced(fixed.max(axis=1, keepdims=True)))
    if top is not None and top < logits.shape[1]:
        # Counting the objects that come before each one is faster than sorting so few.
        others, own, order = fixed[:, :, None], fixed[:, None], jnp.arange(logits.shape[1])[:, None]
        ranks = jnp.where(order[:, None] < order, others >= own, others > own).sum(axis=1)
        weights = jnp.where(ranks < top, weights, 0)
    return fenced(weights)


def _long_rows(x: Float[Array, "*first objects batch"]) -> Float[Array, "*first rest"]:
    """XLA vectorises a long row better than many of one batch each."""
    return fenced(x.reshape(*x.shape[:-2], -1))


@jax.custom_vjp
def products(objects: ByHead, queries: ByHead) -> Pairs:
    """The dot product of each object with each query."""
    if not is_for_cpu():
        return jnp.einsum("hdkb,hdqb->hkqb", objects, queries)
    objects, queries = fenced((objects, queries))
    if objects.shape[1] > LONGEST_UNROLLED:
        return fenced((objects[:, :, :, None] * queries[:, :, None]).sum(axis=1))
    terms = (objects[:, index, :, None] * queries[:, index, None] for index in range(objects.shape[1]))
    return fenced(functools.reduce(operator.add, terms))


@jax.custom_vjp
def mixtures(weights: Pairs, objects: ByHead) -> ByHead:
    """For each query, the weighted sum of the objects."""
    if not is_for_cpu():
        return jnp.einsum("hkqb,hdkb->hdqb", weights, objects)
    weights, objects = fenced((weights, objects))
    return fenced((weights[:, None] * objects[:, :, :, None]).sum(axis=2))


def _mixtures_of_queries(weights: Pairs, queries: ByHead) -> ByHead:
    if not is_for_cpu():
        return mixtures(weights.swapaxes(1, 2), queries)
    weights, queries = fenced((weights, queries))
    return fenced((weights[:, None] * queries[:, :, None]).sum(axis=3))


# The derived gradient of an unrolled sum is thirty times slower.
products.defvjp(
    lambda objects, queries: (products(objects, queries), (objects, queries)),
    lambda saved, upstream: (_mixtures_of_queries(upstream, saved[1]), mixtures(upstream, saved[0])),
)
mixtures.defvjp(
    lambda weights, objects: (mixtures(weights, objects), (weights, objects)),
    lambda saved, upstream: (products(saved[1], upstream), _mixtures_of_queries(saved[0], upstream)),
)
