"""The random maze of the EBU and OB2I papers, with coordinates in place of their pictures of digits."""

import collections
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError

SIDE, GOAL_REWARD, WALL_REWARD = 10, 1000.0, -1.0
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # clockwise from up, so neighbours are perpendicular
MAX_DENSITY = 0.6  # beyond it, hardly a layout has a path
FLOOR, WALL, GOAL, WALKER = (232, 232, 228), (48, 52, 62), (89, 194, 106), (225, 87, 89)

Walls = Bool[np.ndarray, "12 12"]  # with the border


class Maze(NativeEnv):
    """From the top left to the bottom right. A move slips to each side with probability `slip`."""

    max_steps = 1000
    action_names = ("up", "right", "down", "left")

    def __init__(self, wall_density: float = 0.3, slip: float = 0.0, layout_seed: int = 0) -> None:
        for name, value, top in (("wall_density", wall_density, MAX_DENSITY), ("slip", slip, 0.5)):
            if not (isinstance(value, int | float) and 0 <= value <= top):
                raise InputError(f"The maze cannot have {name} = {value!r}. Give a number from 0 to {top}.")
        random, self.slip, self.shortest_path = np.random.default_rng(layout_seed), slip, 0
        while not self.shortest_path:
            self.walls = np.pad(random.random((SIDE, SIDE)) < wall_density, 1, constant_values=True)
            self.walls[1, 1] = self.walls[SIDE, SIDE] = False
            self.shortest_path = _steps_to_goal(self.walls)
        self.observation_space = gymnasium.spaces.MultiDiscrete([SIDE, SIDE])
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, key: PRNGKeyArray) -> Int[Array, "2"]:
        return jnp.zeros(2, jnp.int32)

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        if self.slip:
            luck = jax.random.uniform(key)
            action = (action + (luck < self.slip) - (luck >= 1 - self.slip)) % len(MOVES)
        wanted = state + jnp.array(MOVES)[action]
        is_blocked = jnp.asarray(self.walls)[wanted[0] + 1, wanted[1] + 1]
        has_arrived = (wanted == SIDE - 1).all()
        return jnp.where(is_blocked, state, wanted), GOAL_REWARD * has_arrived + WALL_REWARD * is_blocked, has_arrived

    def observe(self, state: Any) -> Int[Array, "2"]:
        return state  # type: ignore[no-any-return]

    def render(self, state: Any) -> UInt8[np.ndarray, "12 12 3"]:
        cells = np.where(self.walls[..., None], WALL, FLOOR).astype(np.uint8)
        cells[SIDE, SIDE], cells[tuple(np.asarray(state) + 1)] = GOAL, WALKER
        return cells


def _steps_to_goal(walls: Walls) -> int:
    """0 if there is no path."""
    steps, queue = {(1, 1): 0}, collections.deque([(1, 1)])
    while queue:
        row, column = queue.popleft()
        for cell in ((row + down, column + right) for down, right in MOVES):
            if not walls[cell] and cell not in steps:
                steps[cell] = steps[row, column] + 1
                queue.append(cell)
    return steps.get((SIDE, SIDE), 0)
