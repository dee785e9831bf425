"""A convolution with its bias and ReLU: one call forward, and one for all its gradients."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from reverie.compiler import convolution as unfused
from reverie.compiler.convolution import Maps, plain_convolve
from reverie.compiler.products import plus_bias
from reverie.kernels.calls import can_fuse, fused

Weight = Float[Array, "inputs filters"]
Bias = Float[Array, " filters"]


def convolve(x: Maps, weight: Weight, bias: Bias | None, size: int, stride: int, relu: bool = False) -> Maps:
    """Without padding. The inputs are in the order [row, column, channel], and `size` is a multiple of `stride`."""
    if can_fuse(x, weight):
        bias = jnp.zeros(weight.shape[1], jnp.float32) if bias is None else bias
        return _fused_convolution(x, weight, bias, size, stride, relu)
    y = unfused.convolve(x, weight, size, stride)
    y = y if bias is None else plus_bias(y, bias)
    return jax.nn.relu(y) if relu else y


@fused("convolution")
def _forward(x: Maps, weight: Weight, bias: Bias, *, size: int, stride: int, relu: bool) -> Maps:
    y = plain_convolve(x, weight, size, stride) + bias
    return jax.nn.relu(y) if relu else y


@fused("convolution_gradients")
def _gradients(slopes: Maps, x: Maps, weight: Weight | None, *, size: int, stride: int) -> tuple[Weight, Bias, Any]:
    """That of `x` only if there is a `weight`."""
    shape = jax.ShapeDtypeStruct((size * size * x.shape[-1], slopes.shape[-1]), x.dtype)
    [of_weight] = jax.linear_transpose(lambda own: plain_convolve(x, own, size, stride), shape)(slopes)
    if weight is None:
        return of_weight, slopes.sum(axis=(0, 1, 2)), None
    [of_x] = jax.linear_transpose(lambda own: plain_convolve(own, weight, size, stride), x)(slopes)
    return of_weight, slopes.sum(axis=(0, 1, 2)), of_x


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4, 5))
def _fused_convolution(x: Maps, weight: Weight, bias: Bias, size: int, stride: int, relu: bool) -> Maps:
    return _forward(x, weight, bias, size=size, stride=stride, relu=relu)


def _keep(x: Any, weight: Any, bias: Any, size: int, stride: int, relu: bool) -> tuple[Maps, Any]:
    y = _forward(x.value, weight.value, bias.value, size=size, stride=stride, relu=relu)
    return y, (y if relu else None, x.value, weight.value if x.perturbed else None)  # an image needs no gradient


def _pull_back(size: int, stride: int, relu: bool, saved: Any, upstream: Any) -> tuple[Any, Any, Any]:
    if isinstance(upstream, SymbolicZero):
        return None, None, None
    y, x, weight = saved
    slopes = jnp.where(y > 0, upstream, 0) if relu else upstream
    of_weight, of_bias, of_x = _gradients(slopes, x, weight, size=size, stride=stride)
    return of_x, of_weight, of_bias


_fused_convolution.defvjp(_keep, _pull_back, symbolic_zeros=True)
