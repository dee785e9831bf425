"""Brings observations to the scale that a network expects."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.compiler.barriers import elementwise, image_as_floats
from reverie.maths.moments import Moments
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

CLIP = 10.0  # deviations; beyond it an input grows as its logarithm
# Well beyond CLIP, so that an input which is 0 in all but one step of 2,500 still gets its true deviation.
OUTLIER_DEVIATIONS = 50.0
MIN_PIXEL_DEVIATION = 8.0  # of 255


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

        are_floats = (part.dtype != "uint8" for part in self.spaces.images)
        return ObservationMoments(
            updated(moments.vector, frames.vector, may_be_wild=True),
            tuple(map(updated, moments.images, frames.images, are_floats)),
            updated(moments.age, frames.age, may_be_wild=False),
        )

    def __call__(self, moments: ObservationMoments, observation: Observation) -> Observation:
        """`observation` with its vector, images and age as floats of order one."""
        scaled = functools.partial(standardised, clips=self.spaces.clipped)
        images = tuple(
            (_pixels if part.scaling == "pixels" else scaled)(image, image_moments)
            for part, image, image_moments in zip(self.spaces.images, observation.images, moments.images, strict=True)
        )
        vector = None if observation.vector is None else scaled(observation.vector, moments.vector)
        return observation._replace(vector=vector, images=images, age=scaled(observation.age, moments.age))


def _pixels(image: Array, moments: Moments | None) -> Float[Array, "..."]:
    image = image_as_floats(image)
    if moments is None:
        return image / jnp.float32(255)
    # One deviation for all pixels, or one that has hardly ever changed would drown the rest when it does.
    return (image - moments.mean) * jax.lax.rsqrt(moments.variance.mean() + MIN_PIXEL_DEVIATION**2)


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
