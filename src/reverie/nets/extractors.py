"""Turns a grid into a smaller or equal grid of feature vectors, each of which counts as an object."""

from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.convolution import max_pooled
from reverie.errors import InputError
from reverie.nets.convolution import Convolution, Filters, covering_shape, grown
from reverie.nets.dense import Layers
from reverie.nets.grids import Grid, Planes
from reverie.spaces.data import Observation

MLP_WIDTH = 64
LARGEST_BOARD = 16  # the side up to which `auto` makes an object of every pixel
SMALLEST_SCREEN = 36  # that `atari` fits
PER_CELL = ("bow", "linear", "mlp", "raw")

# A number stands for a residual block of that inner width.
Recipe = tuple[Filters | int | str, ...]


def _recipe(name: str, features: int) -> Recipe:
    atari, last = (Filters(32, 8, 4), "relu", Filters(64, 4, 2), "relu"), Filters(features, 1, 1)
    return {
        "atari": (*atari, Filters(features, 3, 1)),
        "atari-full": (*atari, Filters(128, 4, 2), "relu", Filters(features, 3, 1)),
        # Kernels of 4 where the published ones have 3: a fast convolution's kernel is a multiple of its stride.
        "atari-muzero": (Filters(64, 4, 2, True), 64, 64, Filters(128, 4, 2, True), 128, 128, "mean", last),
        "procgen": (*(Filters(64, 3, 1, True), "max", 128, 128) * 3, "relu", last),
    }[name]


def extractor_name(name: str, grid: Grid) -> str:
    if name != "auto":
        return name
    if grid.sizes or max(grid.shape[:2]) <= LARGEST_BOARD:
        return "bow" if grid.sizes else "linear"
    return "atari" if min(grid.shape[:2]) >= SMALLEST_SCREEN else "procgen"


class Convolutions(eqx.Module):
    layers: tuple[Convolution, ...]
    recipe: Recipe = eqx.field(static=True)
    sides: tuple[int, ...] = eqx.field(static=True)  # of what the first layer reads

    def __init__(
        self, name: str, shape: tuple[int, ...], features: int, keys: Iterator[PRNGKeyArray], cropped: bool = False
    ) -> None:
        self.recipe, layers, (rows, columns, _) = _recipe(name, features), [], shape
        stack = [step for step in self.recipe if isinstance(step, Filters)]
        shape = shape if cropped else covering_shape(stack, shape)
        self.sides = shape[:2]
        for step in self.recipe:
            if isinstance(step, str):
                sides = (side if step == "relu" else (side + (step == "max")) // 2 for side in shape[:2])
                shape = (*sides, shape[2])
            else:
                block = (Filters(own, 3, 1, True) for own in (step, shape[2]))  # type: ignore[arg-type]
                for filters in [step] if isinstance(step, Filters) else list(block):
                    layers.append(Convolution.create(shape[2], filters, "glorot", next(keys)))
                    shape = filters.output_shape(shape)
            if min(shape) < 1:
                raise InputError(
                    f"net.extractor = {name} does not fit a grid of {rows}×{columns}. Use procgen or linear."
                )
        self.layers = tuple(layers)

    def __call__(self, x: Planes) -> Planes:
        layers, x = iter(self.layers), grown(x, *self.sides)
        for step in self.recipe:
            if isinstance(step, Filters):
                x = next(layers)(x)
            elif isinstance(step, int):
                inner = next(layers)(jax.nn.relu(x), relu=True)
                x += next(layers)(inner)
            else:
                x = {"relu": jax.nn.relu, "max": max_pooled, "mean": _mean_pooled}[step](x)  # type: ignore[operator]
        return x


class Extractor(eqx.Module):
    table: Float[Array, "categories features"] | None = None
    layers: Layers | Convolutions | None = None
    grid: Grid = eqx.field(static=True, default=None)
    features: int = eqx.field(static=True, default=0)

    def __init__(self, name: str, grid: Grid, depth: int, features: int, keys: Iterator[PRNGKeyArray]) -> None:
        self.grid, self.features, channels = grid, features, depth * grid.shape[2]
        name = extractor_name(name, grid)
        if name == "bow":
            if not grid.sizes:
                raise InputError("net.extractor = bow looks up categories, and this grid holds numbers. Use auto.")
            rows = jax.random.normal(next(keys), (depth * sum(grid.sizes), features), jnp.float32)
            self.table = rows / jnp.linalg.norm(rows, axis=1, keepdims=True)
        elif name in ("linear", "mlp"):
            self.layers = Layers((channels, *(MLP_WIDTH,) * (name == "mlp"), features), "glorot-normal", keys)
        elif name != "raw":
            self.layers = Convolutions(name, (*grid.shape[:2], channels), features, keys, grid.cropped)
        elif channels > features:
            raise InputError(f"A cell's {channels} numbers do not fit {features} features. Raise net.set_features.")

    def __call__(self, stack: Observation) -> Planes:
        if self.table is not None:
            return self.grid.planes(stack) @ self.table
        x = self.grid.numbers(stack)
        return padded(x, self.features) if self.layers is None else self.layers(x)


def padded(x: Float[Array, "*batch numbers"], width: int) -> Float[Array, "*batch width"]:
    return jnp.pad(x, (*((0, 0),) * (x.ndim - 1), (0, width - x.shape[-1])))


def _mean_pooled(x: Planes) -> Planes:
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * rows, : 2 * columns].reshape(len(x), rows, 2, columns, 2, -1).mean(axis=(2, 4))
