"""Between a model's flat outputs and the next frame."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.agents.config import DynaConfig
from reverie.agents.metrics import mean_where
from reverie.maths.moments import Moments
from reverie.nets.grids import Grid
from reverie.nets.scaler import ObservationMoments
from reverie.replay.stacks import with_content
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

STAYS = 4.0  # with a residual, the head start of a category's logit for being the present one


class Prediction(NamedTuple):
    numbers: Float[Array, "batch numbers"]  # in the environment's units
    units: Float[Array, " numbers"]  # the size of an error that counts as one
    logits: Float[Array, "batch codes classes"] | None


def newest(stack: Observation) -> Observation:
    return with_content(stack, lambda frames: frames[:, -1], stack)


@dataclasses.dataclass(frozen=True)
class FrameCodec:
    """The outputs are the vector, then the images, then the categories; a grid's go cell by cell."""

    spaces: Spaces
    config: DynaConfig

    @property
    def classes(self) -> int:
        """The logits for each category; 0 if they are predicted as numbers."""
        return max(self.spaces.code_sizes, default=0) if self.config.categories == "classes" else 0

    @property
    def size(self) -> int:
        pixels = sum(math.prod(part.shape) for part in self.spaces.images)
        return self.spaces.vector_size + pixels + len(self.spaces.code_sizes) * max(self.classes, 1)

    @property
    def grid(self) -> Grid | None:
        """If the observation is one grid and nothing else."""
        return Grid.of(self.spaces) if len(self.spaces.parts) == 1 else None

    def read(self, outputs: Float[Array, "batch size"], frame: Observation, moments: ObservationMoments) -> Prediction:
        centres, units = self._scales(frame, moments)
        numbers = (_flat(frame, not self.classes) if self.config.residual else centres) + outputs[
            :, : len(units)
        ] * units
        if not self.classes:
            return Prediction(numbers, units, None)
        logits = outputs[:, len(units) :].reshape(len(outputs), -1, self.classes)
        logits += self.config.residual * STAYS * jax.nn.one_hot(frame.codes, self.classes)
        exists = np.arange(self.classes) < np.array(self.spaces.code_sizes)[:, None]
        return Prediction(numbers, units, jnp.where(exists, logits, -1e9))

    def loss(self, prediction: Prediction, following: Observation) -> Float[Array, " batch"]:
        """The mean squared error of the numbers, plus the cross-entropy of all categories together."""
        errors = (prediction.numbers - _flat(following, not self.classes)) / prediction.units
        loss = (errors**2).sum(axis=1) / max(errors.shape[1], 1)
        if prediction.logits is None:
            return loss
        is_true = following.codes[..., None] == jnp.arange(self.classes)
        return loss - jnp.where(is_true, jax.nn.log_softmax(prediction.logits), 0).sum(axis=(1, 2))

    def frame(self, prediction: Prediction, present: Observation, key: PRNGKeyArray | None) -> Observation:
        """A frame that the space allows. With a key, categories are drawn."""
        remaining = prediction.numbers

        def take(like: Array, top: np.ndarray | int) -> Array:
            nonlocal remaining
            own, remaining = jnp.split(remaining, [like[0].size], axis=1)
            own = own if like.dtype == jnp.float32 else jnp.clip(jnp.round(own), 0, top)
            return own.reshape(like.shape).astype(like.dtype)

        vector = None if present.vector is None else take(present.vector, 0)
        tops = (1 if part.scaling == "none" else 255 for part in self.spaces.images)
        images, codes = tuple(map(take, present.images, tops)), None
        if (logits := prediction.logits) is not None:
            codes = logits.argmax(axis=-1) if key is None else jax.random.categorical(key, logits)
        elif present.codes is not None:
            codes = take(present.codes, np.array(self.spaces.code_sizes) - 1)
        return Observation(vector, codes, images, present.mask, present.age + 1)

    def diagnostics(
        self, prediction: Prediction, present: Observation, following: Observation, counts: Bool[Array, " batch"]
    ) -> dict[str, Array]:
        """By cells, if the observation is a grid, and else by single numbers."""
        rounded, truth = _flat(self.frame(prediction, present, None)), _flat(following)
        predicted = prediction.numbers if prediction.logits is None else rounded
        shape = (len(truth), -1, self.grid.shape[2] if self.grid else 1)
        errors, counts = jnp.abs(predicted - truth).reshape(shape).mean(axis=-1), counts[:, None]
        changed = self.changed(present, following)
        metrics = {
            **mean_where("observation_error", errors, counts),
            **mean_where("changed_error", errors, counts & changed),
            **mean_where("unchanged_error", errors, counts & ~changed),
        }
        if all(part.dtype != "float32" for part in self.spaces.parts):
            is_right = (rounded == truth).reshape(shape).all(axis=-1)
            metrics |= mean_where("changed_accuracy", is_right, counts & changed)
            metrics |= mean_where("unchanged_accuracy", is_right, counts & ~changed)
        return metrics

    def changed(self, present: Observation, following: Observation) -> Bool[Array, "batch cells"]:
        differs = _flat(present) != _flat(following)
        return differs.reshape(len(differs), -1, self.grid.shape[2] if self.grid else 1).any(axis=-1)

    def _scales(self, frame: Observation, moments: ObservationMoments) -> Float[Array, "2 numbers"]:
        """The mean and the deviation of each number, as far as they are kept."""

        def of(like: Array, own: Moments | None, unit: float = 1.0) -> Array:
            pair = (0.0, unit) if own is None else (own.mean, own.deviation)
            return jnp.stack([jnp.broadcast_to(end, like.shape[1:]) for end in pair])

        images = tuple(
            of(image, None, 255.0) if part.scaling == "pixels" else of(image, own)
            for part, image, own in zip(self.spaces.images, frame.images, moments.images, strict=True)
        )
        vector = None if frame.vector is None else of(frame.vector, moments.vector)
        codes = None if frame.codes is None else of(frame.codes, None)
        return _flat(Observation(vector, codes, images, None, np.zeros(2)), not self.classes)


def _flat(frame: Observation, with_codes: bool = True) -> Float[Array, "batch numbers"]:
    batch = len(frame.age)
    fields = jax.tree.leaves((frame.vector, frame.images, frame.codes if with_codes else None))
    return jnp.concatenate([jnp.zeros((batch, 0)), *(own.reshape(batch, -1) for own in fields)], 1, jnp.float32)
