"""Moves saved arrays to the device, never holding a large one twice."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from reverie.training.chunks import Chunked


def on_device(array: Any) -> Array:
    """An array that is there already is not copied."""
    if isinstance(array, jax.Array):
        return array
    if isinstance(array, Chunked):
        return _fill(jnp.zeros(array.shape, array.dtype), (), array)
    return jnp.array(array)


def stacked_on_device(arrays: Sequence[Any]) -> Array:
    if not isinstance(arrays[0], Chunked):
        return jnp.array(np.stack(arrays))
    stack = jnp.zeros((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stack = _fill(stack, (index,), array)
    return stack


def _fill(target: Array, index: tuple[int, ...], array: Chunked) -> Array:
    for region, chunk in array.chunks():
        corner = np.array([*index, *(side.start for side in region)], np.uint32)
        # Waits, or chunks would pile up in a device's queue.
        target = _overwrite(target, chunk[(None,) * len(index)], corner).block_until_ready()
    return target


@functools.partial(jax.jit, donate_argnums=0)
def _overwrite(target: Array, chunk: Array, corner: Array) -> Array:
    return jax.lax.dynamic_update_slice(target, chunk, list(corner))
