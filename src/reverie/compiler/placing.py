"""Moves arrays to the device, never holding a large one twice."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

ALIGNMENT = 64  # in bytes; XLA copies an array that starts anywhere else


@runtime_checkable
class InChunks(Protocol):
    """An array on disk."""

    def chunks(self) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def on_device(array: Any) -> Array:
    """An array that is there already is not copied."""
    if isinstance(array, jax.Array):
        return array
    if isinstance(array, InChunks):
        return _fill(jnp.zeros(array.shape, array.dtype), (), array)
    return jnp.array(array)


def stacked_on_device(arrays: Sequence[Any]) -> Array:
    if not isinstance(arrays[0], InChunks):
        return jnp.array(np.stack(arrays))
    stack = jnp.zeros((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stack = _fill(stack, (index,), array)
    return stack


def shared_words(count: int) -> tuple[Int[np.ndarray, " count"], Int[Array | np.ndarray, " count"]]:
    """A vector to write on the host between calls, and what to pass for it.

    On the CPU that is a device array in the same memory, which spares each call a transfer.
    """
    room = np.zeros(count + ALIGNMENT, np.int32)
    words = room[-room.ctypes.data % ALIGNMENT // room.itemsize :][:count]
    placed = jax.device_put(words, may_alias=True)
    return words, placed if placed.unsafe_buffer_pointer() == words.ctypes.data else words


def _fill(target: Array, index: tuple[int, ...], array: InChunks) -> Array:
    for region, chunk in array.chunks():
        corner = np.array([*index, *(side.start for side in region)], np.uint32)
        # Waits, or chunks would pile up in a device's queue.
        target = _overwrite(target, chunk[(None,) * len(index)], corner).block_until_ready()
    return target


@functools.partial(jax.jit, donate_argnums=0)
def _overwrite(target: Array, chunk: Array, corner: Array) -> Array:
    return jax.lax.dynamic_update_slice(target, chunk, list(corner))
