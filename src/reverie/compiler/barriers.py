"""Stops XLA from fusing operations where it would recompute one, or choose a slow kernel for it.

`fenced` is for this package alone. Other code calls a function that says what it computes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Num, PRNGKeyArray

Tree = TypeVar("Tree")

MIN_FLATTENED = 32  # for fewer numbers, one more operation costs more than it saves


def fenced(arrays: Tree) -> Tree:
    """The same arrays, computed in full and in this layout before anything reads them."""
    return jax.lax.optimization_barrier(arrays)  # type: ignore[no-any-return]


def global_norm(tree: Any) -> Float[Array, ""]:
    """Over flattened leaves, because XLA sums a matrix with short rows one number at a time."""
    return optax.tree.norm([fenced(leaf.ravel()) for leaf in jax.tree.leaves(tree)])  # type: ignore[no-any-return]


def standard_normals(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    """XLA would otherwise redo the conversion from bits for every entry of an outer product of them."""
    return fenced(jax.random.normal(key, (count,), jnp.float32))


def elementwise(function: Callable[[Array], Array], x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Over the flattened array, because in short rows XLA takes a logarithm one number at a time."""
    return function(x) if x.size < MIN_FLATTENED else fenced(function(fenced(x.ravel()))).reshape(x.shape)


def image_as_floats(image: Num[Array, "*shape"]) -> Float[Array, "*shape"]:
    """XLA would otherwise fuse the stacking of frames into the first convolution, which is 20 times slower."""
    return fenced(image).astype(jnp.float32)
