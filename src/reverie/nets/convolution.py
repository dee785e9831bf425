"""Convolutions that stay fast on the CPU inside a compiled loop. Other devices use the plain operation.

There, XLA's kernel for the weight gradient is about 15 times slower than outside. So each stride is folded into
channels. A small map then becomes one matrix product, and a large one gets gradients that are written as
ordinary convolutions.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.lax import optimization_barrier as fenced
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.backend import is_for_cpu, is_plain
from reverie.compiler.products import plus_bias, times
from reverie.nets.dense import Dense

MAX_PATCH_NUMBERS = 8192  # of one example; beyond this, copying out the patches costs more than it saves

Maps = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns channels filters"]


class Filters(NamedTuple):
    """The kernel must be a multiple of the stride. With `padded`, only the stride shrinks the map."""

    channels: int
    kernel: int
    stride: int
    padded: bool = False

    def padding(self, side: int) -> tuple[int, int]:
        total = (-side % self.stride + self.kernel - self.stride) * self.padded
        return total // 2, total - total // 2

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        sides = (side + sum(self.padding(side)) for side in shape[:2])
        return (*((side - self.kernel) // self.stride + 1 for side in sides), self.channels)


def reach(stack: Sequence[Filters], side: int, is_covering: bool = False) -> int:
    """How many pixels of a side the last layer depends on; or the fewest that include them all, if `is_covering`."""
    for filters in stack:
        spare = side + sum(filters.padding(side)) - filters.kernel
        side = (-(-spare // filters.stride) if is_covering else spare // filters.stride) + 1
    for filters in reversed(stack):
        side = (side - 1) * filters.stride + filters.kernel
    return side


def covering_shape(stack: Sequence[Filters], shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape`, grown until the strides of `stack` leave no row or column over. Padded filters leave none."""
    output = functools.reduce(lambda own, filters: filters.output_shape(own), stack, shape)
    if any(filters.padded for filters in stack) or min(output) < 1:  # what is too small is refused as it is
        return shape
    return (*(max(side, reach(stack, side, is_covering=True)) for side in shape[:2]), shape[2])


def grown(x: Maps, height: int, width: int) -> Maps:
    """With zeros below and to the right."""
    if (height, width) == x.shape[1:3]:
        return x
    return jnp.pad(x, ((0, 0), (0, height - x.shape[1]), (0, width - x.shape[2]), (0, 0)))


class Convolution(eqx.Module):
    dense: Dense  # inputs in the order [row, column, channel] of the kernel
    filters: Filters = eqx.field(static=True)

    @staticmethod
    def create(channels: int, filters: Filters, init: str, key: PRNGKeyArray) -> "Convolution":
        area = filters.kernel**2
        return Convolution(Dense.create(area * channels, filters.channels, init, key, area=area), filters)

    def without_bias(self) -> "Convolution":
        return eqx.tree_at(lambda layer: layer.dense.bias, self, None)  # type: ignore[no-any-return]

    def __call__(self, x: Maps) -> Maps:
        return self._product(x) if self.dense.bias is None else plus_bias(self._product(x), self.dense.bias)

    def _product(self, x: Maps) -> Maps:
        (outputs, size, stride, padded), weight = self.filters, self.dense.matrix
        if padded:
            x = jnp.pad(x, ((0, 0), *map(self.filters.padding, x.shape[1:3]), (0, 0)))
        if not is_for_cpu():
            return _convolve(x, weight.reshape(size, size, -1, outputs), stride)
        span, folded = size // stride, space_to_depth(x, stride)
        kernel = weight.reshape(span, stride, span, -1, outputs).swapaxes(1, 2).reshape(span, span, -1, outputs)
        height, width = folded.shape[1] - span + 1, folded.shape[2] - span + 1
        if span > 1 and height * width * len(weight) > MAX_PATCH_NUMBERS:
            return _with_fast_gradients(folded, kernel)
        # One axis at a time, so that the larger copy moves longer pieces.
        strips = fenced(jnp.concatenate([folded[:, :, j : j + width] for j in range(span)], axis=-1))
        patches = jnp.concatenate([strips[:, i : i + height] for i in range(span)], axis=-1)
        product = times(patches.reshape(-1, len(weight)), kernel.reshape(-1, outputs))
        return product.reshape(-1, height, width, outputs)


def max_pooled(x: Maps) -> Maps:
    """Over 3×3 pixels, to half the size."""
    margins = ((0, 0), (1, 1), (1, 1), (0, 0))
    if not is_plain():
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)  # type: ignore[no-any-return]
    # The converter to ONNX misreads a window whose channels come last. A repeated edge changes no maximum.
    for axis in (1, 2):
        last = x.shape[axis] - 1
        first, final = (jax.lax.slice_in_dim(x, at, at + 1, axis=axis) for at in (0, last))
        wide = jnp.concatenate([first, x, final], axis)
        before, own, after = (jax.lax.slice_in_dim(wide, at, at + last + 1, 2, axis) for at in range(3))
        x = jnp.maximum(jnp.maximum(before, own), after)
    return x


def space_to_depth(x: Maps, block: int) -> Maps:
    """Folds each block of pixels into channels, dropping the rows and columns that fill no block."""
    batch, height, width = len(x), x.shape[1] // block, x.shape[2] // block
    blocks = x[:, : height * block, : width * block].reshape(batch, height, block, width, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height, width, -1)


def _convolve(x: Maps, kernel: Kernel, stride: int = 1) -> Maps:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


# `vmap` would make a grouped convolution, which has no fast kernel either.
_in_turn = sequential_vmap(lambda x, kernel: _convolve(x, kernel))


@jax.custom_vjp
def _with_fast_gradients(x: Maps, kernel: Kernel) -> Maps:
    return _in_turn(x, kernel)  # type: ignore[no-any-return]


def _gradients(inputs: tuple[Maps, Kernel], upstream: Maps) -> tuple[Maps, Kernel]:
    # Without barriers XLA would fold the transposes back into the layout that it is slow in.
    x, kernel = inputs
    margin = (len(kernel) - 1,) * 2
    of_x = _in_turn(jnp.pad(upstream, ((0, 0), margin, margin, (0, 0))), fenced(kernel[::-1, ::-1].swapaxes(2, 3)))
    of_kernel = _in_turn(*fenced((x.transpose(3, 1, 2, 0), upstream.transpose(1, 2, 0, 3))))
    return of_x, fenced(of_kernel).transpose(1, 2, 0, 3)


_with_fast_gradients.defvjp(lambda x, kernel: (_in_turn(x, kernel), (x, kernel)), _gradients)
