"""The one part of an observation that is laid out in cells: an image, or a board of categories."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

Planes = Float[Array, "batch rows columns channels"]


class Grid(NamedTuple):
    shape: tuple[int, ...]  # rows, columns, channels
    sizes: tuple[int, ...] = ()  # the categories of each channel; empty for an image
    first_code: int = 0
    cropped: bool = False  # as a `Part` may be

    @staticmethod
    def of(spaces: Spaces) -> "Grid | None":
        """None unless there is exactly one. A board is a MultiDiscrete space of two or three axes."""
        grids, first_code = [Grid(part.image_shape, cropped=part.cropped) for part in spaces.images], 0
        for part in spaces.parts:
            if part.role == "codes" and len(part.shape) in (2, 3):
                sizes = np.reshape(part.sizes, (math.prod(part.shape[:2]), -1)).max(axis=0)
                grids.append(Grid((*part.shape[:2], len(sizes)), tuple(sizes.tolist()), first_code, part.cropped))
            first_code += len(part.sizes)
        return grids[0] if len(grids) == 1 else None

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def codes(self) -> slice:
        """Its place among the observation's codes."""
        return slice(self.first_code, self.first_code + math.prod(self.shape) * bool(self.sizes))

    @property
    def plane_count(self) -> int:
        """The channels of `planes` for each frame."""
        return sum(self.sizes) or self.shape[2]

    def numbers(self, stack: Observation) -> Planes:
        """The channels of all frames. Categories count as numbers."""
        frames = stack.codes[..., self.codes] if self.sizes else stack.images[0]
        frames = frames.reshape(*frames.shape[:2], *self.shape)
        return jnp.moveaxis(frames, 1, 3).reshape(len(frames), *self.shape[:2], -1).astype(jnp.float32)

    def planes(self, stack: Observation) -> Planes:
        """The same, with each category one-hot."""
        numbers = self.numbers(stack)
        return one_hots(numbers, self.sizes * (numbers.shape[-1] // self.shape[2])) if self.sizes else numbers


def one_hots(codes: Int[Array, "*batch codes"], sizes: tuple[int, ...]) -> Float[Array, "*batch categories"]:
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return (codes[..., owner] == np.concatenate([np.arange(size) for size in sizes])).astype(jnp.float32)
