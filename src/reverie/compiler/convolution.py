"""Convolutions that stay fast in a loop on the CPU, where no kernel was built.

There, XLA's kernel for the weight gradient is about 15 times slower than outside. So each stride is folded into
channels. A small map then becomes one matrix product, and a large one gets gradients that are written as
ordinary convolutions.
"""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from reverie.compiler.backend import is_for_cpu, is_plain
from reverie.compiler.barriers import fenced
from reverie.compiler.products import times

MAX_PATCH_NUMBERS = 8192  # of one example; beyond this, copying out the patches costs more than it saves

Maps = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns channels filters"]


def convolve(x: Maps, weight: Float[Array, "inputs filters"], size: int, stride: int) -> Maps:
    """Without padding. The inputs are in the order [row, column, channel], and `size` is a multiple of `stride`."""
    outputs = weight.shape[1]
    if not is_for_cpu():
        return plain_convolve(x, weight, size, stride)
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


def plain_convolve(x: Maps, weight: Float[Array, "inputs filters"], size: int, stride: int) -> Maps:
    return _plain(x, weight.reshape(size, size, -1, weight.shape[1]), stride)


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


def _plain(x: Maps, kernel: Kernel, stride: int = 1) -> Maps:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


# `vmap` would make a grouped convolution, which has no fast kernel either.
_in_turn = sequential_vmap(lambda x, kernel: _plain(x, kernel))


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
