"""DistShift's maps. Routes are carved out of the lava first, so every map can be solved."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.errors import InputError

MAX_SIDE, MAX_ROUTES = 64, 16
TOWARDS, BURST = 0.65, 3
MAX_TRIES = 200  # then the route is a straight one, which always fits
ROUNDING = 1e-4  # so that a whole number of cells stays whole in float32

Cell = Int[Array, "2"]
Cells = Bool[Array, "width height"]


class LavaMap(NamedTuple):
    lava: Cells
    start: Cell
    goal: Cell
    key: Cell | None


class MapMaker(NamedTuple):
    shape: tuple[int, int]
    densities: tuple[float, float]
    transposed: bool
    has_key: bool
    routes: int

    @staticmethod
    def checked(size: Any, difficulty: Any, spread: Any, transposed: bool, has_key: bool, routes: Any) -> "MapMaker":
        sides = tuple(size) if isinstance(size, list | tuple) else (size, size)
        if len(sides) != 2 or not all(isinstance(side, int | np.integer) and 3 <= side <= MAX_SIDE for side in sides):
            raise InputError(f"DistShift cannot have the size {size!r}. Give one or two sides from 3 to {MAX_SIDE}.")
        if not (isinstance(routes, int) and 1 <= routes <= MAX_ROUTES):
            raise InputError(f"DistShift cannot have routes = {routes!r}. Give a whole number from 1 to {MAX_ROUTES}.")
        if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in (difficulty, spread)):
            raise InputError(f"DistShift's difficulty and spread are {difficulty!r} and {spread!r}. Give 0 to 1.")
        across, along = sides[::-1] if transposed else sides
        top, field = difficulty + spread, (across - 2) * along
        if math.floor(top * field + ROUNDING) > field - (across - 2):
            raise InputError(
                f"A lava density of {top:g} leaves no way across a {sides[0]}×{sides[1]} map. "
                f"Keep difficulty + spread within {math.floor(100 - 100 / along) / 100:g}."
            )
        return MapMaker((int(sides[0]), int(sides[1])), (max(difficulty - spread, 0), top), transposed, has_key, routes)

    def at(self, cell: Cell) -> Cells:
        return (jnp.arange(self.shape[0]) == cell[0])[:, None] & (jnp.arange(self.shape[1]) == cell[1])

    def draw(self, key: PRNGKeyArray) -> LavaMap:
        if self.transposed:
            lava, *cells = self._replace(shape=self.shape[::-1], transposed=False).draw(key)
            return LavaMap(lava.T, *jax.tree.map(jnp.flip, cells))
        (width, height), (low, high) = self.shape, self.densities
        place_key, route_key, thinning_key = jax.random.split(key, 3)
        luck = jax.random.uniform(place_key, (6,), jnp.float32)
        side, start_row, goal_row, key_column, key_row = _whole(luck[:5], (2, height, height, width - 2, height))
        start, goal = jnp.array([side * (width - 1), start_row]), jnp.array([(1 - side) * (width - 1), goal_row])
        key_cell = jnp.array([1 + key_column, key_row]) if self.has_key else None
        count = ((low + luck[5] * (high - low)) * (width - 2) * height + ROUNDING).astype(jnp.int32)
        lava = self._carved(start, [goal] if key_cell is None else [goal, key_cell], count, route_key)
        ranks = jnp.where(lava, jax.random.uniform(thinning_key, self.shape), 2).ravel().argsort().argsort()
        return LavaMap(ranks.reshape(self.shape) < count, start, goal, key_cell)

    def _carved(self, start: Cell, ends: list[Cell], count: Int[Array, ""], key: PRNGKeyArray) -> Cells:
        """The field without the routes to `ends`. At least `count` cells remain."""
        field = jnp.zeros(self.shape, bool).at[1:-1].set(True)
        legs = jnp.stack(ends * self.routes)

        # One flat loop over bursts: under `vmap`, nested loops would each wait for the slowest map.
        def burst(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            lava, position, leg, tries, turn = carry
            luck = jax.random.uniform(jax.random.fold_in(key, turn), (BURST + 1, 2), jnp.float32)
            lava, position = self._walked(lava, position, legs[leg], luck)
            fails, has_arrived = lava.sum() <= count, (position == legs[leg]).all()
            position = jnp.where(fails | has_arrived, start, position).astype(start.dtype)
            return lava | (fails & field), position, jnp.where(fails, 0, leg + has_arrived), tries + fails, turn + 1

        def goes_on(carry: tuple[Array, ...]) -> Bool[Array, ""]:
            return (carry[2] < len(legs)) & (carry[3] < MAX_TRIES)

        lava, _, leg, *_ = jax.lax.while_loop(goes_on, burst, (field, start, *jnp.zeros(3, jnp.int32)))
        return jnp.where(leg == len(legs), lava, field & (jnp.arange(self.shape[1]) != ends[-1][1]))

    def _walked(self, lava: Cells, position: Cell, end: Cell, luck: Float[Array, "moves+1 2"]) -> tuple[Cells, Cell]:
        """One burst of moves, which all go by where `end` lay when it began."""
        signs, length = jnp.sign(end - position), 1 + _whole(luck[0, 0], BURST)
        is_aligned = (signs == 0).any()
        for index, (chance, coin) in enumerate(luck[1:]):
            heads = coin < 0.5
            axis = jnp.array([heads, ~heads])
            towards = jnp.where(is_aligned, signs, signs * axis)
            astray = jnp.where(is_aligned, (signs == 0) * (2 * heads - 1), -signs * axis)
            moved = jnp.clip(position + jnp.where(chance < TOWARDS, towards, astray), 0, jnp.array(self.shape) - 1)
            position = jnp.where((index < length) & (position != end).any(), moved, position)
            lava &= ~self.at(position)
        return lava, position


def _whole(fractions: Float[Array, "*shape"], counts: Any) -> Int[Array, "*shape"]:
    limits = jnp.array(counts, jnp.int32)
    return jnp.minimum((fractions * limits).astype(jnp.int32), limits - 1)
