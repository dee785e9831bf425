"""Models of whole observations. Each takes scaled stacks and actions, and gives what a `FrameCodec` reads."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.dyna.forecasts import Forecast, OutcomeHeads
from reverie.agents.dyna.frames import FrameCodec
from reverie.agents.dyna.transformer import Transformer
from reverie.agents.protocol import Blueprint
from reverie.compiler.columns import Columns, turned
from reverie.compiler.convolution import Maps
from reverie.nets.attention import Sizes
from reverie.nets.convolution import Convolution, Filters
from reverie.nets.dense import Dense, Layers, key_stream
from reverie.nets.extractors import Extractor, padded
from reverie.nets.grids import Grid, one_hots
from reverie.nets.sets import ObjectEncoder
from reverie.spaces.data import Observation

Actions = Int[Array, " batch"]


class DenseModel(eqx.Module):
    """The frame and the outcome have a network each, so that neither loss drowns the other."""

    frame: Layers
    trunk: Layers
    outcome: OutcomeHeads
    codec: FrameCodec = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, codec: FrameCodec, key: PRNGKeyArray) -> None:
        config, init, keys, self.codec = blueprint.dyna, blueprint.net.init, key_stream(key), codec
        blank = blueprint.spaces.blank((1, blueprint.stacking.depth))
        inputs = jax.eval_shape(lambda: _flat_inputs(codec, blank, jnp.zeros(1, jnp.int32))).shape[1]
        widths = (inputs, *(config.width,) * config.depth)
        self.frame, self.trunk = Layers((*widths, codec.size), init, keys), Layers(widths, init, keys)
        self.outcome = OutcomeHeads(blueprint, config.width, Sizes(0, 1, config.width, False, init), keys)

    def __call__(self, stack: Observation, action: Actions, objects: ObjectEncoder | None) -> Forecast:
        x = _flat_inputs(self.codec, stack, action)
        return Forecast(self.frame(x), self.outcome(jax.nn.relu(self.trunk(x))))


class ConvolutionModel(eqx.Module):
    """The same local rule for every cell. The action is a plane."""

    frame: tuple[Convolution, ...]
    output: Dense
    trunk: tuple[Convolution, ...]
    outcome: OutcomeHeads
    grid: Grid = eqx.field(static=True)
    actions: int = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, codec: FrameCodec, key: PRNGKeyArray) -> None:
        assert codec.grid is not None
        config, init, keys = blueprint.dyna, blueprint.net.init, key_stream(key)
        self.grid, self.actions, width = codec.grid, blueprint.spaces.actions.count, config.width
        inputs = (blueprint.stacking.depth * self.grid.plane_count + self.actions, *(width,) * (config.depth - 1))
        self.frame, self.trunk = (
            tuple(Convolution.create(own, Filters(width, 3, 1, padded=True), init, next(keys)) for own in inputs)
            for _ in range(2)
        )
        self.output = Dense.create(width, codec.size // self.grid.cells, init, next(keys))
        self.outcome = OutcomeHeads(blueprint, width, Sizes(0, 2, width, False, init), keys)

    def __call__(self, stack: Observation, action: Actions, objects: ObjectEncoder | None) -> Forecast:
        planes, taken = self.grid.planes(stack), jax.nn.one_hot(action, self.actions)[:, None, None]
        x = jnp.concatenate([planes, jnp.broadcast_to(taken, (*planes.shape[:3], self.actions))], axis=-1)
        outputs = self.output(_through(self.frame, x)).reshape(len(x), -1)
        return Forecast(outputs, self.outcome(_through(self.trunk, x).max(axis=(1, 2))))


class SetModel(eqx.Module):
    """Every cell is an object, at the position that the value network has learned for it."""

    extractor: Extractor
    transformer: Transformer
    codec: FrameCodec = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, codec: FrameCodec, key: PRNGKeyArray) -> None:
        assert codec.grid is not None
        keys, cells, self.codec = key_stream(key), codec.grid.cells, codec
        name, depth = "bow" if codec.classes else "raw", blueprint.stacking.depth
        self.extractor = Extractor(name, codec.grid, depth, blueprint.net.set_features, keys)
        self.transformer = Transformer(blueprint, cells, codec.size // cells, next(keys))

    def __call__(self, stack: Observation, action: Actions, objects: ObjectEncoder | None) -> Forecast:
        assert objects is not None
        features = self.extractor(stack).reshape(len(action), len(objects.positions), -1)
        forecast = self.transformer(turned(features), objects.places, action, as_features=self._as_features)
        return forecast._replace(state=turned(forecast.state).reshape(len(action), -1))

    def _as_features(self, outputs: Columns) -> Columns:
        table, classes = self.extractor.table, self.codec.classes
        if table is None:
            return padded(outputs.T, self.extractor.features).T
        sizes = self.extractor.grid.sizes
        chances = [jax.nn.softmax(outputs[index * classes :][:size], axis=0) for index, size in enumerate(sizes)]
        return jnp.tensordot(table[-sum(sizes) :].T, jnp.concatenate(chances), 1)


MODELS = {"dense": DenseModel, "convolution": ConvolutionModel, "set": SetModel}


def _flat_inputs(codec: FrameCodec, stack: Observation, action: Actions) -> Float[Array, "batch inputs"]:
    codes = None if stack.codes is None else one_hots(stack.codes, codec.spaces.code_sizes)
    pieces = (stack.vector, stack.images, codes, jax.nn.one_hot(action, codec.spaces.actions.count))
    return jnp.concatenate([piece.reshape(len(action), -1) for piece in jax.tree.leaves(pieces)], 1, jnp.float32)


def _through(layers: tuple[Convolution, ...], x: Maps) -> Maps:
    for layer in layers:
        x = layer(x, relu=True)
    return x
