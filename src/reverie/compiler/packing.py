"""Passes a tree to compiled code as a few arrays.

Each argument and result of a call costs microseconds, and a small agent has dozens. So the small leaves of a
tree travel as the bits of one int32 vector, and only the large ones on their own.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reverie.compiler.placing import on_device, shared_words

MAX_PACKED_SIZE = 4096  # copying a larger leaf costs more than passing it


class Packing:
    def __init__(self, template: Any) -> None:
        leaves, self._structure = jax.tree.flatten(template)
        self._shapes = [(leaf.shape, np.dtype(leaf.dtype)) for leaf in leaves]
        fits = [
            math.prod(shape) <= MAX_PACKED_SIZE and dtype in (np.float32, np.int32, np.uint32, np.bool_)
            for shape, dtype in self._shapes
        ]
        self._small = [index for index, is_small in enumerate(fits) if is_small]
        self._large = [index for index, is_small in enumerate(fits) if not is_small]

    def pack(self, tree: Any) -> list[Any]:
        """Inside compiled code."""
        leaves = jax.tree.leaves(tree)
        words = [_words(jnp.asarray(leaves[index], self._shapes[index][1])).ravel() for index in self._small]
        return [jnp.concatenate(words), *(leaves[index] for index in self._large)]

    def pack_host(self, tree: Any) -> list[Any]:
        """For NumPy arrays that have the template's types already."""
        leaves = jax.tree.leaves(tree)
        words = np.concatenate([_words(leaves[index]) for index in self._small], axis=None)
        return [words, *(leaves[index] for index in self._large)]

    def pack_device(self, tree: Any) -> list[jax.Array]:
        """For arrays from anywhere. Large ones that are on the device already are not copied."""
        leaves = jax.tree.leaves(tree)
        for index in self._small:
            leaves[index] = np.asarray(leaves[index])
        return [on_device(array) for array in self.pack_host(leaves)]

    def buffers(self) -> tuple[list[Any], Any]:
        """Packed arrays to pass, and a tree of views through which to fill them on the host. Flags are int32 there."""
        return self.staged_buffers()[1:]

    def staged_buffers(self) -> tuple[list[np.ndarray], list[Any], Any]:
        """The packed arrays as the host sees them, and then `buffers`."""
        small, *large = self.pack_host([np.zeros(shape, dtype) for shape, dtype in self._shapes])
        words, passed = shared_words(len(small))
        return [words, *large], [passed, *large], self._tree([words, *large], lambda own: own)

    def unpack(self, packed: Sequence[Any]) -> Any:
        """For JAX and NumPy arrays alike."""
        return self._tree(packed, lambda words: words != 0)

    def _tree(self, packed: Sequence[Any], as_flags: Callable[[Any], Any]) -> Any:
        leaves, start = dict(zip(self._large, packed[1:], strict=True)), 0
        for index in self._small:
            shape, dtype = self._shapes[index]
            words = packed[0][start : start + math.prod(shape)]
            leaves[index] = (as_flags(words) if dtype == np.bool_ else words.view(dtype)).reshape(shape)
            start += math.prod(shape)
        return jax.tree.unflatten(self._structure, [leaves[index] for index in range(len(leaves))])


def _words(array: Any) -> Any:
    return array.view(np.int32) if array.itemsize == 4 else array.astype(np.int32)
