"""Stacks of consecutive frames, built the same way for acting and for replay."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from reverie.spaces.data import Observation


class Stacking(NamedTuple):
    """Before an episode's start a stack holds zeros, or with `repeat` the first frame."""

    depth: int = 1
    repeat: bool = False

    def start(self, frame: Observation) -> Observation:
        """The stacks `[batch, depth, ...]` that hold `frame` alone."""

        def padded(new: Array) -> Array:
            padding = new if self.repeat else jnp.zeros_like(new)
            return jnp.stack([padding] * (self.depth - 1) + [new], axis=1)

        return with_content(frame, padded, frame)

    def push(self, stack: Observation, frame: Observation) -> Observation:
        """Adds the newest frames; one of age 0 starts its stack again."""

        def shifted(old: Array, new: Array, fresh: Array) -> Array:
            return select(frame.age == 0, fresh, jnp.concatenate([old[:, 1:], new[:, None]], axis=1))

        return with_content(frame, shifted, stack, frame, self.start(frame))


def with_content(base: Observation, function: Callable[..., Array], *sources: Observation) -> Observation:
    """`base`, with the fields that stack replaced by `function` of the same fields of `sources`."""
    vector, codes, images = jax.tree.map(function, *(source[:3] for source in sources))
    return base._replace(vector=vector, codes=codes, images=images)


def select(which: Bool[Array, "*batch"], chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over trees, with the condition on the leading axes."""

    def choose(first: Array, second: Array) -> Array:
        return jnp.where(which.reshape(which.shape + (1,) * (first.ndim - which.ndim)), first, second)

    return jax.tree.map(choose, chosen, otherwise)
