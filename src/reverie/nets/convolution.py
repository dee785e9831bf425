"""Unpadded convolutions as one matrix product.

Inside a compiled loop, XLA's CPU kernel for a convolution's weight gradient is about 15 times slower than
outside it. Folding each stride into channels and joining shifted slices leaves only a product.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.nets.dense import Dense


class Filters(NamedTuple):
    """The kernel must be a multiple of the stride."""

    channels: int
    kernel: int
    stride: int

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*((side - self.kernel) // self.stride + 1 for side in shape[:2]), self.channels)


class Convolution(eqx.Module):
    dense: Dense  # inputs in the order [row, column, channel] of the kernel
    filters: Filters = eqx.field(static=True)

    @staticmethod
    def create(channels: int, filters: Filters, init: str, key: PRNGKeyArray) -> "Convolution":
        return Convolution(Dense.create(filters.kernel**2 * channels, filters.channels, init, key), filters)

    def __call__(self, x: Float[Array, "batch height width channels"]) -> Float[Array, "batch h w filters"]:
        stride, span = self.filters.stride, self.filters.kernel // self.filters.stride
        height, width, outputs = self.filters.output_shape(x.shape[1:])
        folded = space_to_depth(x, stride)
        patches = [folded[:, i : i + height, j : j + width] for i in range(span) for j in range(span)]
        weight = self.dense.weight.reshape(span, stride, span, -1, outputs).swapaxes(1, 2)
        return Dense(weight.reshape(-1, outputs), self.dense.bias)(jnp.concatenate(patches, axis=-1))


def space_to_depth(x: Float[Array, "batch height width channels"], block: int) -> Float[Array, "batch h w c"]:
    """Folds each block of pixels into channels, dropping the rows and columns that fill no block."""
    batch, height, width = len(x), x.shape[1] // block, x.shape[2] // block
    blocks = x[:, : height * block, : width * block].reshape(batch, height, block, width, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height, width, -1)
