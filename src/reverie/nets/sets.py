"""The set torso (arXiv 2106.02097): a grid as objects with learned positions, and attention among them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.columns import Columns, joined, turned
from reverie.errors import InputError
from reverie.nets.attention import Norm, Pooling, Sizes
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, key_stream
from reverie.nets.extractors import Extractor
from reverie.nets.grids import Grid, one_hots
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

MAX_OBJECTS = 1024  # attention costs their square


def sizes_of(config: NetConfig) -> Sizes:
    return Sizes(config.set_heads, config.set_depth, config.set_width, config.set_norm, config.init)


def first_positions(width: int, height: int, count: int) -> Float[np.ndarray, "objects count"]:
    """Each cell's distances from the four edges. Object x·height + y is the cell [x, y]."""
    x, y = np.indices((width, height), np.float32).reshape(2, -1)
    far_x, far_y = width - 1 - x, height - 1 - y
    return np.stack([x, far_x, x, far_x, y, y, far_y, far_y], axis=1)[:, :count]


class ObjectEncoder(eqx.Module):
    """What the value network shares with a model of the same objects."""

    extractor: Extractor
    context: Dense | None  # adds what lies outside the grid to every object
    norm: Norm
    positions: Float[Array, "objects positions"]
    other_sizes: tuple[int, ...] = eqx.field(static=True)
    config: NetConfig = eqx.field(static=True)

    def __init__(self, spaces: Spaces, depth: int, config: NetConfig, key: PRNGKeyArray) -> None:
        grid, keys, self.config = Grid.of(spaces), key_stream(key), config
        if grid is None:
            raise InputError(
                "net.torso = set reads one grid: an image, or a MultiDiscrete space of two or three axes. "
                "The observation has none, or several. Use a preset or a net.torso without sets."
            )
        self.extractor = Extractor(config.extractor, grid, depth, config.set_features, keys)
        self.other_sizes = tuple(np.delete(np.array(spaces.code_sizes, int), grid.codes).tolist())
        others = depth * (spaces.vector_size + sum(self.other_sizes)) + config.elapsed_steps
        self.context = Dense.create(others, config.set_features, config.init, next(keys)) if others else None
        _, width, height, _ = jax.eval_shape(lambda stack: self.extractor(stack), spaces.blank((1, depth))).shape
        if width * height > MAX_OBJECTS:
            raise InputError(
                f"The grid makes {width * height:,} objects, and attention takes at most {MAX_OBJECTS:,}. "
                "Shrink it, or use a net.extractor with strides, such as atari."
            )
        self.norm = Norm(config.set_features, config.set_norm)
        self.positions = jnp.asarray(first_positions(width, height, config.set_positions))

    def __call__(self, stack: Observation) -> Columns:
        """Each object's features, without its position."""
        x = self.extractor(stack).reshape(len(stack.age), len(self.positions), -1)
        if self.context is not None:
            x += self.context(self._others(stack))[:, None]
        features = self.norm(turned(x))
        return jax.lax.stop_gradient(features) if self.config.freeze_extractor else features

    @property
    def places(self) -> Float[Array, "positions objects 1"]:
        return self.positions.T[..., None]

    def _others(self, stack: Observation) -> Float[Array, "batch numbers"]:
        pieces = [stack.vector, stack.age if self.config.elapsed_steps else None]
        if self.other_sizes:
            pieces.append(one_hots(jnp.delete(stack.codes, self.extractor.grid.codes, axis=-1), self.other_sizes))
        return jnp.concatenate([piece.reshape(len(piece), -1) for piece in pieces if piece is not None], axis=1)


class SetTorso(eqx.Module):
    objects: ObjectEncoder
    pooling: Pooling
    layers: tuple[Dense, ...]

    def __init__(self, spaces: Spaces, depth: int, config: NetConfig, key: PRNGKeyArray) -> None:
        keys, widths = key_stream(key), (config.set_width, *config.hidden[:-1])
        self.objects = ObjectEncoder(spaces, depth, config, next(keys))
        self.pooling = Pooling(config.set_features + config.set_positions, config.set_layers, sizes_of(config), keys)
        self.layers = tuple(
            Dense.create(widths[index], widths[index + 1], config.init, next(keys)) for index in range(len(widths) - 1)
        )

    def __call__(self, stack: Observation) -> Float[Array, "batch features"]:
        return self.of_objects(self.objects(stack))

    def of_objects(self, features: Columns) -> Float[Array, "batch features"]:
        """Also for features that a model has predicted."""
        x = self.pooling(joined(features, self.objects.places))
        for layer in self.layers:
            x = layer(x, relu=True, layer_norm=self.objects.config.layer_norm)
        return x
