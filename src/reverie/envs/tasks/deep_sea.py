"""Deep sea (arXiv 1908.03568): one of 2^N ways down pays, and each step along it costs a little."""

from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError

DIVE_COST = 0.01  # of going right at every step
MAX_SIZE = 1000
WATER, TREASURE, DIVER = (16, 52, 96), (237, 201, 72), (242, 242, 242)


class DeepSea(NativeEnv):
    """The observation is the cell, row × size + column. After the last row it is size²."""

    def __init__(self, size: int = 10, mapping_seed: int = 0) -> None:
        if not (isinstance(size, int | np.integer) and 1 <= size <= MAX_SIZE):
            raise InputError(f"Deep sea cannot have the size {size!r}. Give a whole number from 1 to {MAX_SIZE}.")
        self.size = int(size)
        self.rightward = np.random.default_rng(mapping_seed).integers(2, size=size * size, dtype=np.int32)
        self.observation_space = gymnasium.spaces.Discrete(size * size + 1)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return jnp.int32(0)

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        size, (row, column) = self.size, divmod(state, self.size)
        goes_right = action == jnp.asarray(self.rightward)[state]
        reward = goes_right * ((column == size - 1) - DIVE_COST / size)
        column = jnp.maximum(column + jnp.where(goes_right, 1, -1), 0)
        return jnp.minimum((row + 1) * size + column, size * size), reward, row >= size - 1

    def observe(self, state: Any) -> Int[Array, ""]:
        return state  # type: ignore[no-any-return]

    def render(self, state: Any) -> UInt8[np.ndarray, "size size 3"]:
        cells = np.full((self.size**2 + 1, 3), WATER, np.uint8)
        cells[-2], cells[int(state)] = TREASURE, DIVER
        return cells[:-1].reshape(self.size, self.size, 3)
