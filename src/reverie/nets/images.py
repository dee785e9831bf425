"""Encoders of images: the published stacks of convolutions, and IMPALA's residual network."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.convolution import Maps, max_pooled, space_to_depth
from reverie.errors import InputError
from reverie.nets.config import NetConfig
from reverie.nets.convolution import Convolution, Filters, covering_shape, grown, reach

STACKS = {
    "nature": (Filters(32, 8, 4), Filters(64, 4, 2), Filters(64, 3, 1)),
    "small": (Filters(16, 8, 4), Filters(32, 4, 2)),  # the 2013 DQN paper's
    "der": (Filters(32, 5, 5), Filters(64, 5, 5)),
    "minatar": (Filters(16, 3, 1),),
}
# What `auto` takes, by the shortest side that each stack needs.
BY_SIDE = ((48, STACKS["nature"]), (16, (Filters(16, 4, 2), Filters(32, 4, 2))), (4, STACKS["minatar"]), (1, ()))


class Residual(NamedTuple):
    channels: tuple[int, ...]  # of each stage
    blocks: int
    is_lean: bool  # a stage's first convolution is unpadded, and its blocks have no biases


RESIDUALS = {
    "impala": Residual((16, 32, 32), 2, is_lean=False),
    "impala-narrow": Residual((16, 32, 16), 2, is_lean=True),
    "impala-small": Residual((8, 16, 16), 1, is_lean=True),
}
NAMES = ("auto", *STACKS, *RESIDUALS)
MAX_SIDE = 128  # `auto` averages larger images down first


class ImpalaStage(eqx.Module):
    """A convolution, pooling to half the size, and residual blocks (arXiv 1802.01561, fig. 3)."""

    first: Convolution
    blocks: tuple[tuple[Convolution, Convolution], ...]

    def __init__(self, inputs: int, channels: int, kind: Residual, init: str, key: PRNGKeyArray) -> None:
        filters, keys = Filters(channels, 3, 1, padded=True), jax.random.split(key, 1 + 2 * kind.blocks)
        self.first = Convolution.create(inputs, filters._replace(padded=not kind.is_lean), init, keys[0])
        inner = [Convolution.create(channels, filters, init, own) for own in keys[1:]]
        inner = [layer.without_bias() for layer in inner] if kind.is_lean else inner
        self.blocks = tuple(zip(inner[::2], inner[1::2], strict=True))

    def __call__(self, x: Maps) -> Maps:
        x = max_pooled(self.first(x))
        for first, second in self.blocks:
            x += second(first(jax.nn.relu(x), relu=True))
        return x


class ImageEncoder(eqx.Module):
    layers: tuple[Convolution, ...]
    stages: tuple[ImpalaStage, ...]
    pooling: int = eqx.field(static=True)
    sides: tuple[int, ...] = eqx.field(static=True)  # of what the first layer reads
    size: int = eqx.field(static=True)

    def __init__(
        self, image: tuple[int, ...], depth: int, config: NetConfig, key: PRNGKeyArray, cropped: bool = False
    ) -> None:
        """Unless `cropped`, the image grows until every pixel is read."""
        name = config.torso
        self.pooling = -(-min(image[:2]) // MAX_SIDE) if name == "auto" else 1
        sides = (side // self.pooling if cropped else -(-side // self.pooling) for side in image[:2])
        shape: tuple[int, ...] = (*sides, image[2] * depth)
        by_side = next(stack for side, stack in BY_SIDE if min(shape[:2]) >= side)
        stack = [own._replace(padded=config.padded) for own in (by_side if name == "auto" else STACKS.get(name, ()))]
        shape = shape if cropped else covering_shape(stack, shape)
        self.sides = shape[:2]
        layers, stages = [], []
        for index, filters in enumerate(stack):
            layers.append(Convolution.create(shape[2], filters, config.init, jax.random.fold_in(key, index)))
            shape = _fitted(filters.output_shape(shape), name, image)
        for index, channels in enumerate(RESIDUALS[name].channels if name in RESIDUALS else ()):
            stages.append(ImpalaStage(shape[2], channels, RESIDUALS[name], config.init, jax.random.fold_in(key, index)))
            shape = _fitted(stages[-1].first.filters.output_shape(shape), name, image)
            shape = (-(-shape[0] // 2), -(-shape[1] // 2), channels)
        self.layers, self.stages, self.size = tuple(layers), tuple(stages), math.prod(shape)

    def __call__(self, frames: Float[Array, "batch depth height width channels"]) -> Float[Array, "batch size"]:
        x = jnp.moveaxis(frames, 1, 3).reshape(len(frames), *frames.shape[2:4], -1)
        x = grown(x, *(max(own, side * self.pooling) for own, side in zip(x.shape[1:3], self.sides, strict=True)))
        if self.pooling > 1:
            blocks = space_to_depth(x, self.pooling)
            x = blocks.reshape(*blocks.shape[:3], self.pooling**2, -1).mean(axis=3)
        if stack := [layer.filters for layer in self.layers]:
            # Working on pixels that the last layer does not depend on would be wasted.
            x = x[:, : reach(stack, x.shape[1]), : reach(stack, x.shape[2])]
        for layer in self.layers:
            x = layer(x, relu=True)
        for stage in self.stages:
            x = stage(x)
        return (jax.nn.relu(x) if self.stages else x).reshape(len(x), -1)


def _fitted(shape: tuple[int, ...], name: str, image: tuple[int, ...]) -> tuple[int, ...]:
    if min(shape) < 1:
        raise InputError(
            f"net.torso = {name} does not fit an image of {image[0]}×{image[1]}. Use auto, or a larger image."
        )
    return shape
