"""A dense layer with its layer norm and ReLU: one call forward, and one for all its gradients."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from reverie.compiler.products import times
from reverie.kernels.calls import can_fuse, fused

Inputs = Float[Array, "rows inputs"]
Outputs = Float[Array, "rows outputs"]
Weight = Float[Array, "inputs outputs"]
Bias = Float[Array, "*rows outputs"]  # the same for all rows, or one for each

NORM_EPSILON = 1e-5  # that of `jax.nn.standardize`


class _Options(NamedTuple):
    relu: bool
    layer_norm: bool
    by_row: bool


def dense(x: Inputs, weight: Weight, bias: Bias, relu: bool = False, layer_norm: bool = False) -> Outputs:
    """`x @ weight + bias`; with `relu` its ReLU, and with `layer_norm` too, standardised before that."""
    if can_fuse(x, weight, bias):
        return _fused_dense(x, weight, bias, _Options(relu, relu and layer_norm, bias.ndim > 1))
    return activate(times(x, weight) + bias, relu, layer_norm)


def weighted_sums(
    weights: Float[Array, "*batch sums terms"],
    x: Float[Array, "batch terms width"],
    start: Float[Array, "batch sums width"] | None = None,
    relu: bool = False,
) -> Float[Array, "batch sums width"]:
    """`start + weights @ x`. On a CPU that is ten times faster than XLA's sum over a middle axis."""
    axes = (0 if weights.ndim > 2 else None, 0, None if start is None else 0)
    bias = jnp.zeros(x.shape[-1], x.dtype) if start is None else start
    return jax.vmap(functools.partial(dense, relu=relu), axes)(weights, x, bias)


def activate(y: Outputs, relu: bool, layer_norm: bool) -> Outputs:
    return jax.nn.relu(jax.nn.standardize(y) if layer_norm else y) if relu else y


@fused("dense")
def _forward(x: Inputs, weight: Weight, bias: Bias, *, relu: bool, layer_norm: bool, by_row: bool) -> tuple[Array, ...]:
    """The outputs; with layer norm also the standard scores, and the inverse of each row's deviation."""
    y = x @ weight + bias
    if not layer_norm:
        return (jax.nn.relu(y) if relu else y,)
    mean = y.mean(axis=1, keepdims=True)
    scales = jax.lax.rsqrt(jnp.maximum((y * y).mean(axis=1, keepdims=True) - mean**2, 0) + NORM_EPSILON)
    scores = (y - mean) * scales
    return jax.nn.relu(scores), scores, scales


@fused("dense_gradients")
def _gradients(
    upstream: Outputs,
    x: Inputs,
    kept: tuple[Array, ...],
    weight: Weight | None,
    *,
    relu: bool,
    layer_norm: bool,
    by_row: bool,
) -> tuple[Weight, Bias, Inputs | None]:
    """That of `x` only if there is a `weight`."""
    slopes = jnp.where(kept[0] > 0, upstream, 0) if relu else upstream
    if layer_norm:
        scores, scales = kept
        mean, moment = (own.mean(axis=1, keepdims=True) for own in (slopes, slopes * scores))
        slopes = scales * (slopes - mean - scores * moment)
    return x.T @ slopes, slopes if by_row else slopes.sum(axis=0), None if weight is None else slopes @ weight.T


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused_dense(x: Inputs, weight: Weight, bias: Bias, options: _Options) -> Outputs:
    return _forward(x, weight, bias, **options._asdict())[0]


def _keep(x: Any, weight: Any, bias: Any, options: _Options) -> tuple[Outputs, Any]:
    y, *of_norm = _forward(x.value, weight.value, bias.value, **options._asdict())
    kept = tuple(of_norm) if options.layer_norm else (y,) if options.relu else ()
    return y, (x.value, kept, weight.value if x.perturbed else None)  # an observation needs no gradient


def _pull_back(options: _Options, saved: Any, upstream: Any) -> tuple[Any, Any, Any]:
    if isinstance(upstream, SymbolicZero):
        return None, None, None
    of_weight, of_bias, of_x = _gradients(upstream, *saved, **options._asdict())
    return of_x, of_weight, of_bias


_fused_dense.defvjp(_keep, _pull_back, symbolic_zeros=True)
