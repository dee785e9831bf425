"""Convolutional layers, and the shapes that a stack of them makes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from reverie.compiler.convolution import Maps
from reverie.kernels.convolution import convolve
from reverie.nets.dense import Dense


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

    def __call__(self, x: Maps, relu: bool = False) -> Maps:
        if self.filters.padded:
            x = jnp.pad(x, ((0, 0), *map(self.filters.padding, x.shape[1:3]), (0, 0)))
        return convolve(x, self.dense.matrix, self.dense.bias, self.filters.kernel, self.filters.stride, relu)
