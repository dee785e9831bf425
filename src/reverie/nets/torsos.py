"""Torsos: from a batch of scaled observations to a batch of feature vectors."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie import plugins
from reverie.errors import InputError, nearest
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense
from reverie.nets.grids import one_hots
from reverie.nets.images import NAMES, ImageEncoder
from reverie.nets.sets import SetTorso
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

Torso = Callable[[Observation], Float[Array, "batch features"]]

MAX_ONE_HOT = 1024  # more categories than this are looked up in a table
EMBEDDING_WIDTH = 64


def build_torso(spaces: Spaces, depth: int, config: NetConfig, key: PRNGKeyArray) -> tuple[Torso, int]:
    """The torso for stacks of `depth` frames, and its number of features."""
    torso: Torso
    if config.extractor != "auto" and config.torso != "set":
        raise InputError("net.extractor makes the objects of the set torso. Add --net.torso set.")
    if ":" in config.torso or config.torso.endswith(".py"):
        torso = UserTorso(plugins.load(config.torso)(spaces, depth, key))
    elif config.torso == "set":
        torso = SetTorso(spaces, depth, config, key)
    elif config.torso not in NAMES:
        known = (*NAMES, "set")
        raise InputError(
            f"net.torso = '{config.torso}' is unknown.{nearest(config.torso, known)} Use {', '.join(known)}; "
            "or file.py:Class for your own."
        )
    elif config.torso != "auto" and not spaces.images:
        raise InputError(f"net.torso = {config.torso} reads images, and the observation has none. Use auto.")
    else:
        torso = SpaceTorso(spaces, depth, config, key)
    return torso, jax.eval_shape(lambda inputs: torso(inputs), blank_inputs(spaces, depth)).shape[-1]


def blank_inputs(spaces: Spaces, depth: int) -> Observation:
    """A batch of one, with the shapes and types that a torso is given."""
    frames = spaces.blank((1, depth))
    return frames._replace(
        images=tuple(image.astype(np.float32) for image in frames.images),
        mask=spaces.blank((1,)).mask,
        age=np.zeros(1, np.float32),
    )


class CodeEncoder(eqx.Module):
    """Categories as one-hot vectors, or as a sum of learned vectors, which are looked up."""

    table: Float[Array, "categories width"] | None
    sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, sizes: tuple[int, ...], width: int | None, key: PRNGKeyArray) -> None:
        self.sizes, self.table = sizes, None
        if width or sum(sizes) > MAX_ONE_HOT:
            shape = (sum(sizes), width or EMBEDDING_WIDTH)
            self.table = jax.random.normal(key, shape, jnp.float32) * (0.3 / math.sqrt(len(sizes)))

    @property
    def size(self) -> int:
        return sum(self.sizes) if self.table is None else self.table.shape[1]

    def __call__(self, codes: Int[Array, "batch depth codes"]) -> Float[Array, "batch size"]:
        codes = codes.reshape(len(codes), -1)
        if self.table is not None:
            return self.table[codes + np.cumsum((0, *self.sizes[:-1]))].sum(axis=1)
        return one_hots(codes, self.sizes)


class SpaceTorso(eqx.Module):
    """Encodes each part of the observation in the way that suits it, joins them, and applies dense layers."""

    images: tuple[ImageEncoder, ...]
    codes: CodeEncoder | None
    layers: tuple[Dense, ...]
    plane_levels: int = eqx.field(static=True)
    elapsed_steps: bool = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, spaces: Spaces, depth: int, config: NetConfig, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, len(spaces.images) + len(config.hidden)))
        self.plane_levels = spaces.code_sizes[0] if any(part.scaling == "plane" for part in spaces.parts) else 0
        shapes = [(*part.image_shape[:2], part.image_shape[2] + bool(self.plane_levels)) for part in spaces.images]
        self.images = tuple(
            ImageEncoder(shape, depth, config, next(keys), part.cropped)
            for shape, part in zip(shapes, spaces.images, strict=True)
        )
        has_codes = spaces.code_sizes and not self.plane_levels
        self.codes = CodeEncoder(spaces.code_sizes * depth, config.embedding, next(keys)) if has_codes else None
        self.elapsed_steps, self.layer_norm = config.elapsed_steps, config.layer_norm
        size = spaces.vector_size * depth + config.elapsed_steps + sum(image.size for image in self.images)
        widths = (size + (self.codes.size if self.codes else 0), *config.hidden[:-1])
        self.layers = tuple(
            Dense.create(widths[index], widths[index + 1], config.init, next(keys)) for index in range(len(widths) - 1)
        )

    def __call__(self, observation: Observation) -> Float[Array, "batch features"]:
        if self.plane_levels:
            [frames], level = observation.images, observation.codes[:, :, None, None] / self.plane_levels
            plane = jnp.broadcast_to(level, (*frames.shape[:-1], 1))
            observation = observation._replace(images=(jnp.concatenate([frames, plane], axis=-1),))
        pieces = [encoder(image) for encoder, image in zip(self.images, observation.images, strict=True)]
        if observation.vector is not None:
            pieces.append(observation.vector.reshape(len(observation.vector), -1))
        if self.codes is not None:
            pieces.append(self.codes(observation.codes))
        if self.elapsed_steps:
            pieces.append(observation.age[:, None])
        x = jnp.concatenate(pieces, axis=1)
        for layer in self.layers:
            x = layer(x, relu=True, layer_norm=self.layer_norm)
        return x


class UserTorso(eqx.Module):
    """Holds a user's module so that only its float arrays are trained and saved."""

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, module: Any) -> None:
        self.weights, rest = eqx.partition(module, eqx.is_inexact_array)
        self.rest = _Opaque(rest)

    def __call__(self, observation: Observation) -> Float[Array, "batch features"]:
        module = eqx.combine(self.weights, self.rest.value)
        return jax.vmap(module)(observation).reshape(len(observation.age), -1)  # type: ignore[no-any-return]


class _Opaque:
    """Equal to any other, because a torso built twice has functions that compare unequal."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque)

    def __hash__(self) -> int:
        return 0
