"""RandDistShift (arXiv 2106.02097): reach the goal across a field of lava, on a new map in every episode."""

from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from reverie.envs.native.env import NativeEnv
from reverie.envs.tasks.lava_maps import LavaMap, MapMaker
from reverie.errors import InputError
from reverie.spaces.minigrid import MINIGRID_CATEGORIES

# MiniGrid's codes: each cell's type, and the colour that goes with it.
EMPTY, FLOOR, KEY, GOAL, LAVA, AGENT = 1, 3, 5, 8, 9, 10
COLOURS = {FLOOR: 2, KEY: 2, GOAL: 1}
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
ACTIONS = {
    "v1": ("turn left", "turn right", "forward"),
    "v2": ("east", "south", "west", "north"),
    "v3": ("left", "ahead", "right", "back"),
}
CONVERGED = 1e-7
TILE = 15
PAINT = {
    EMPTY: (236, 234, 228),
    FLOOR: (205, 214, 232),
    KEY: (78, 121, 167),
    GOAL: (89, 194, 106),
    LAVA: (242, 142, 43),
}
TINTS = ((255, 0, 0), (0, 160, 0), (0, 0, 255), (112, 39, 195), (230, 200, 0), (100, 100, 100))


class State(NamedTuple):
    map: LavaMap
    position: Int[Array, "2"]
    heading: Int[Array, ""]
    has_key: Bool[Array, ""]
    colours: Int[Array, "width height"] | None  # with colour distraction


class DistShift(NativeEnv):
    """The observation is `[x, y]` of (type, colour, state), with x growing east and y south."""

    def __init__(
        self,
        size: int | tuple[int, int] = 8,
        actions: str = "v1",
        difficulty: float = 0.35,
        spread: float = 0.05,
        transposed: bool = False,
        color_distraction: bool = False,
        key: bool = False,
        routes: int = 1,
    ) -> None:
        if actions not in list(ACTIONS):
            raise InputError(f"DistShift has no actions = {actions!r}. Use v1, v2 or v3.")
        if key and actions != "v3":
            raise InputError("DistShift's key variant is played with the v3 actions. Add actions=v3.")
        self.maps = MapMaker.checked(size, difficulty, spread, bool(transposed), bool(key), routes)
        self.actions, self.distracts, self.action_names = actions, color_distraction, ACTIONS[actions]
        self.max_steps = 4 * self.maps.shape[0] * self.maps.shape[1]
        categories = np.broadcast_to(MINIGRID_CATEGORIES, (*self.maps.shape, 3))
        self.observation_space = gymnasium.spaces.MultiDiscrete(categories, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self.action_names))

    def reset(self, key: PRNGKeyArray) -> State:
        map_key, heading_key, colour_key = jax.random.split(key, 3)
        drawn = self.maps.draw(map_key)
        heading = jax.random.randint(heading_key, (), 0, 1 if self.actions == "v2" else 4, jnp.int32)
        return State(drawn, drawn.start, heading, jnp.bool_(False), self._colours(colour_key))

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        heading, moves = self._turned(state.heading, action)
        direction = action if self.actions == "v2" else heading
        last = jnp.array(self.maps.shape) - 1
        position = jnp.clip(state.position + moves * jnp.array(HEADINGS)[direction], 0, last)
        has_won, has_key = (position == state.map.goal).all(), state.has_key
        reward = has_won.astype(jnp.float32)
        if state.map.key is not None:
            has_won &= has_key
            has_key |= (position == state.map.key).all()
            reward = 0.5 * (has_won | (has_key & ~state.has_key))
        following = State(state.map, position, heading, has_key, self._colours(key))
        return following, reward, has_won | state.map.lava[position[0], position[1]]

    def observe(self, state: Any) -> UInt8[Array, "width height 3"]:
        is_agent = self.maps.at(state.position)
        types = jnp.where(self.maps.at(state.map.goal), GOAL, jnp.where(state.map.lava, LAVA, EMPTY))
        if state.map.key is not None:
            types = jnp.where(self.maps.at(state.map.key), jnp.where(state.has_key, FLOOR, KEY), types)
        colours = sum((types == kind) * colour for kind, colour in COLOURS.items())
        colours = colours if state.colours is None else state.colours
        cells = (jnp.where(is_agent, AGENT, types), jnp.where(is_agent, 0, colours), is_agent * state.heading)
        return jnp.stack(cells, axis=-1).astype(jnp.uint8)

    def optimal_values(self, state: Any, gamma: float = 0.99) -> Float[Array, " actions"]:
        """Q* of `state`, by value iteration over every position, heading and state of the key."""
        shape, key = (*self.maps.shape, 4, 2), jax.random.key(0)

        def number(own: State) -> Int[Array, ""]:
            return jnp.ravel_multi_index((*own.position, own.heading, 1 * own.has_key), shape, mode="clip")

        def outcome(pose: Int[Array, "4"], action: Int[Array, ""]) -> tuple[Array, Array, Array]:
            posed = state._replace(position=pose[:2], heading=pose[2], has_key=pose[3] > 0)
            following, reward, terminated = self.step(posed, action, key)
            return number(following), reward, jnp.where(terminated, 0, gamma)

        poses, actions = jnp.indices(shape).reshape(4, -1).T, jnp.arange(len(self.action_names))
        successor, reward, discount = jax.vmap(jax.vmap(outcome, (None, 0)), (0, None))(poses, actions)

        def sweep(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            return reward + discount * pair[0].max(axis=1)[successor], pair[0]

        start = (jnp.zeros_like(reward), jnp.ones_like(reward))
        values, _ = jax.lax.while_loop(lambda pair: jnp.abs(pair[0] - pair[1]).sum() > CONVERGED, sweep, start)
        return values[number(state)]

    def render(self, state: Any) -> UInt8[np.ndarray, "rows columns 3"]:
        cells = np.asarray(self.observe(state)).swapaxes(0, 1)
        down, right = np.mgrid[:TILE, :TILE] - TILE // 2
        tiles = np.empty((*cells.shape[:2], TILE, TILE, 3), np.uint8)
        for row, column in np.ndindex(cells.shape[:2]):
            (kind, colour, heading), tile = cells[row, column].tolist(), tiles[row, column]
            tile[:] = PAINT.get(kind, PAINT[EMPTY])
            if kind == AGENT:
                x, y = HEADINGS[heading]
                ahead, aside = right * x + down * y, abs(right * y + down * x)
                is_body = right**2 + down**2 <= 20 if self.actions == "v2" else (ahead >= -4) & (2 * aside <= 5 - ahead)
                tile[is_body] = (48, 52, 62)
            elif self.distracts:
                tile[np.maximum(abs(right), abs(down)) <= 1] = TINTS[colour]
            tile[0], tile[:, 0] = 200, 200
        return tiles.swapaxes(1, 2).reshape(len(cells) * TILE, -1, 3)

    def _turned(self, heading: Int[Array, ""], action: Array) -> tuple[Int[Array, ""], Bool[Array, ""] | bool]:
        """The new heading, and whether a step follows."""
        if self.actions == "v1":
            return (heading + (action == 1) - (action == 0)) % 4, action == 2
        return heading if self.actions == "v2" else (heading + action - 1) % 4, True

    def _colours(self, key: PRNGKeyArray) -> Int[Array, "width height"] | None:
        return jax.random.randint(key, self.maps.shape, 0, len(TINTS), jnp.int32) if self.distracts else None
