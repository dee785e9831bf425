"""Brings observations to the scale that a network expects."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.compiler.barriers import elementwise, image_as_floats
from reverie.maths.moments import Moments
from reverie.nets.config import NetConfig
from reverie.spaces.data import Observation
from reverie.spaces.observations import Part, Spaces

CLIP = 10.0  # deviations; beyond it an input grows as its logarithm
# Well beyond CLIP, so that an input which is 0 in all but one step of 2,500 still gets its true deviation.
OUTLIER_DEVIATIONS = 50.0
MIN_PIXEL_DEVIATION = 8.0  # of 255
# From red, green and blue to brightness, red against green, and blue against yellow.
CONTRASTS = np.array([[1 / 3, 1, -0.5], [1 / 3, -1, -0.5], [1 / 3, 0, 1]], np.float32)


class ObservationMoments(NamedTuple):
    """None for whatever is not normalised. Images have moments per channel, and centred ones per pixel."""

    vector: Moments | None
    images: tuple[Moments | None, ...]
    age: Moments | None


class Scaler(eqx.Module):
    spaces: Spaces = eqx.field(static=True)
    normalise: bool = eqx.field(static=True)
    elapsed_steps: bool = eqx.field(static=True)
    centre_pixels: bool = eqx.field(static=True, default=False)
    whiten_colours: bool = eqx.field(static=True, default=False)

    @staticmethod
    def of(spaces: Spaces, normalise: bool, net: NetConfig) -> "Scaler":
        return Scaler(spaces, normalise, net.elapsed_steps, net.centre_pixels, net.whiten_colours)

    def start(self) -> ObservationMoments:
        def moments(needed: bool, shape: tuple[int, ...]) -> Moments | None:
            return Moments.start(shape) if needed and self.normalise else None

        return ObservationMoments(
            moments(self.spaces.vector_size > 0, (self.spaces.vector_size,)),
            tuple(
                Moments.start(part.image_shape)
                if part.scaling == "pixels" and self.centre_pixels
                else moments(part.scaling == "running", part.image_shape[-1:])
                for part in self.spaces.images
            ),
            moments(self.elapsed_steps, ()),
        )

    def update(self, moments: ObservationMoments, frames: Observation) -> ObservationMoments:
        def updated(old: Moments | None, values: Array, may_be_wild: bool) -> Moments | None:
            if old is None:
                return None
            batch = values.reshape(-1, *old.mean.shape).astype(jnp.float32)
            return old.update_robustly(batch, OUTLIER_DEVIATIONS) if may_be_wild else old.update(batch)

        images = map(self._in_contrasts, self.spaces.images, frames.images)
        are_floats = (part.dtype != "uint8" for part in self.spaces.images)
        return ObservationMoments(
            updated(moments.vector, frames.vector, may_be_wild=True),
            tuple(map(updated, moments.images, images, are_floats)),
            updated(moments.age, frames.age, may_be_wild=False),
        )

    def __call__(self, moments: ObservationMoments, observation: Observation) -> Observation:
        """`observation` with its vector, images and age as floats of order one."""
        scaled = functools.partial(standardised, clips=self.spaces.clipped)
        images = tuple(
            self._pixels(part, image, own) if part.scaling == "pixels" else scaled(image, own)
            for part, image, own in zip(self.spaces.images, observation.images, moments.images, strict=True)
        )
        vector = None if observation.vector is None else scaled(observation.vector, moments.vector)
        return observation._replace(vector=vector, images=images, age=scaled(observation.age, moments.age))

    def _pixels(self, part: Part, image: Array, moments: Moments | None) -> Float[Array, "..."]:
        image = image_as_floats(image)
        if moments is None:
            return image / jnp.float32(255)
        # One deviation for all pixels, or one that has hardly ever changed would drown the rest when it does.
        variance = moments.variance.mean(axis=(0, 1) if self._whitens(part) else None)
        return (self._in_contrasts(part, image) - moments.mean) * jax.lax.rsqrt(variance + MIN_PIXEL_DEVIATION**2)

    def _whitens(self, part: Part) -> bool:
        return self.whiten_colours and self.centre_pixels and part.scaling == "pixels" and part.image_shape[-1] == 3

    def _in_contrasts(self, part: Part, image: Array) -> Array:
        """Red, green and blue mostly rise and fall together, which hides a small coloured object among large ones."""
        if not self._whitens(part):
            return image
        return sum(image[..., index, None] * row for index, row in enumerate(CONTRASTS))  # type: ignore[return-value]


def standardised(values: Array, moments: Moments | None, clips: bool) -> Float[Array, "..."]:
    values = values.astype(jnp.float32)
    if moments is None:
        return values
    scores = (values - moments.mean) / moments.deviation
    return jnp.clip(scores, -CLIP, CLIP) if clips else elementwise(_softly_clipped, scores)


def _softly_clipped(scores: Float[Array, "..."]) -> Float[Array, "..."]:
    clipped = jnp.clip(scores, -CLIP, CLIP)
    # An input that is seldom other than 0 is then always far out, and its sizes must still differ.
    return clipped + jnp.sign(scores) * jnp.log(1 + jnp.abs(scores - clipped))
