"""Seeds that one program runs side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt

from reverie.compiler.placing import on_device, stacked_on_device


class Group:
    """Its arrays have a seed axis in front, except those that all seeds share, whose `axis` is None.

    Products are slower under `vmap`, so a group of one goes without it, and without that axis.
    """

    def __init__(self, seeds: UInt[np.ndarray, " seeds"]) -> None:
        self.size, self._is_mapped = len(seeds), len(seeds) > 1
        self.seeds = seeds if self._is_mapped else seeds[0]
        self.device: Any = None  # the loop chooses it when it compiles

    def vmap(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> Callable[..., Any]:
        return jax.vmap(function, in_axes, out_axes) if self._is_mapped else function

    def split(self, arrays: Sequence[Array], axes: Sequence[int | None] | None = None) -> list[list[Any]]:
        """Each seed's part of the arrays, in NumPy. On the CPU these are views."""
        pairs = list(zip(map(np.asarray, arrays), axes or [0] * len(arrays), strict=True))
        return [
            [array[index, ...] if self._has_seeds(axis) else array for array, axis in pairs]
            for index in range(self.size)
        ]

    def join(self, trees: Sequence[Any], axes: Any) -> Any:
        """One tree on the device, from one for each seed."""

        def join_leaf(first: Any, axis: int | None, *others: Any) -> Array:
            return stacked_on_device([first, *others]) if self._has_seeds(axis) else on_device(first)

        with jax.default_device(self.device):
            return jax.tree.map(join_leaf, trees[0], axes, *trees[1:])

    def _has_seeds(self, axis: int | None) -> bool:
        return self._is_mapped and axis is not None
