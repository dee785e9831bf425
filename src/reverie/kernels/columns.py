"""A transformer's operations on objects whose batch comes last: one call forward, and one for the gradients."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.compiler import columns as unfused
from reverie.compiler.columns import ByHead, Columns, Pairs
from reverie.kernels.calls import can_fuse, fused

Weight = Float[Array, "inputs outputs"]
Vector = Float[Array, " width"]
Rows = Float[Array, "width rest"]


def affine(x: Columns, weight: Weight, bias: Vector, relu: bool = False) -> Columns:
    """`object @ weight + bias`, for each object."""
    rows = x.reshape(len(x), -1)
    y = _fused_dense(rows, weight, bias, relu) if can_fuse(x, weight, bias) else _dense(rows, weight, bias, relu=relu)
    return y.reshape(-1, *x.shape[1:])


def layer_norm(x: Columns, gain: Vector, bias: Vector, epsilon: float) -> Columns:
    given = (x.reshape(len(x), -1), gain, bias)
    return (_fused_norm(*given, epsilon) if can_fuse(*given) else _norm(*given, epsilon=epsilon)[0]).reshape(x.shape)


def attend(query: ByHead, key: ByHead, value: ByHead, top: int | None) -> tuple[Columns, Pairs]:
    """Scaled dot-product attention, with the heads' results side by side; and its weights, which pass no gradient."""
    if top is None and can_fuse(query, key, value):
        mixed, weights = _fused_attention(query, key, value)
    else:
        mixed, weights = unfused.attend(query, key, value, top)
    return mixed.reshape(-1, *query.shape[2:]), jax.lax.stop_gradient(weights)


@fused("column_dense")
def _dense(x: Rows, weight: Weight, bias: Vector, *, relu: bool) -> Rows:
    y = weight.T @ x + bias[:, None]
    return jax.nn.relu(y) if relu else y


@fused("column_dense_gradients")
def _dense_gradients(upstream: Rows, x: Rows, weight: Weight, y: Rows | None) -> tuple[Rows, Weight, Vector]:
    slopes = upstream if y is None else jnp.where(y > 0, upstream, 0)
    return weight @ slopes, x @ slopes.T, slopes.sum(axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused_dense(x: Rows, weight: Weight, bias: Vector, relu: bool) -> Rows:
    return _dense(x, weight, bias, relu=relu)


def _keep_dense(x: Rows, weight: Weight, bias: Vector, relu: bool) -> tuple[Rows, Any]:
    y = _dense(x, weight, bias, relu=relu)
    return y, (x, weight, y if relu else None)


_fused_dense.defvjp(_keep_dense, lambda _, saved, upstream: _dense_gradients(upstream, *saved))


@fused("column_norm")
def _norm(x: Rows, gain: Vector, bias: Vector, *, epsilon: float) -> tuple[Rows, Rows, Float[Array, " rest"]]:
    """Also the standard scores, and the inverse of each object's deviation."""
    centred = x - x.mean(axis=0)
    scales = jax.lax.rsqrt((centred * centred).mean(axis=0) + epsilon)
    scores = centred * scales
    return scores * gain[:, None] + bias[:, None], scores, scales


@fused("column_norm_gradients")
def _norm_gradients(upstream: Rows, scores: Rows, scales: Array, gain: Vector) -> tuple[Rows, Vector, Vector]:
    slopes = upstream * gain[:, None]
    of_x = scales * (slopes - slopes.mean(axis=0) - scores * (slopes * scores).mean(axis=0))
    return of_x, (upstream * scores).sum(axis=1), upstream.sum(axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused_norm(x: Rows, gain: Vector, bias: Vector, epsilon: float) -> Rows:
    return _norm(x, gain, bias, epsilon=epsilon)[0]


def _keep_norm(x: Rows, gain: Vector, bias: Vector, epsilon: float) -> tuple[Rows, Any]:
    y, scores, scales = _norm(x, gain, bias, epsilon=epsilon)
    return y, (scores, scales, gain)


_fused_norm.defvjp(_keep_norm, lambda _, saved, upstream: _norm_gradients(upstream, *saved))


@fused("attention")
def _attention(query: ByHead, key: ByHead, value: ByHead) -> tuple[ByHead, Pairs]:
    weights = jax.nn.softmax(jnp.einsum("hdkb,hdqb->hkqb", key, query) / math.sqrt(key.shape[1]), axis=1)
    return jnp.einsum("hkqb,hdkb->hdqb", weights, value), weights


@fused("attention_gradients")
def _attention_gradients(saved: tuple[ByHead, ByHead, ByHead, Pairs], upstream: ByHead) -> tuple[ByHead, ...]:
    query, key, value, weights = saved
    of_weights = jnp.einsum("hdkb,hdqb->hkqb", value, upstream)
    slopes = weights * (of_weights - (weights * of_weights).sum(axis=1, keepdims=True)) / math.sqrt(key.shape[1])
    return (
        jnp.einsum("hkqb,hdkb->hdqb", slopes, key),
        jnp.einsum("hkqb,hdqb->hdkb", slopes, query),
        jnp.einsum("hkqb,hdqb->hdkb", weights, upstream),
    )


@jax.custom_vjp
def _fused_attention(query: ByHead, key: ByHead, value: ByHead) -> tuple[ByHead, Pairs]:
    return _attention(query, key, value)


def _keep_attention(query: ByHead, key: ByHead, value: ByHead) -> tuple[tuple[ByHead, Pairs], Any]:
    mixed, weights = _attention(query, key, value)
    return (mixed, weights), (query, key, value, weights)


_fused_attention.defvjp(_keep_attention, lambda saved, upstream: _attention_gradients(saved, upstream[0]))
