"""Wide trees of sums, minima or maxima.

Parents are recomputed from their children, so that rounding error cannot accumulate. Wide nodes mean few
levels, and on small batches the count of operations sets the speed.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reverie.kernels.calls import fused

MAX_BRANCHING = 48

# Levels from the root's children down to the leaves; row i holds the children of node i above.
Tree = tuple[Float[Array, "nodes branching"], ...]


def build(leaves: int, fill: float) -> Tree:
    depth = max(1, math.ceil(math.log(leaves, MAX_BRANCHING)))
    branching = math.ceil(leaves ** (1 / depth))
    while branching**depth < leaves:
        branching += 1
    nodes = [-(-leaves // branching**height) for height in range(depth, 0, -1)]
    return tuple(jnp.full((count, branching), fill, jnp.float32) for count in nodes)


def assign(tree: Tree, index: Int[Array, " n"], values: Float[Array, " n"], combine: Callable[..., Array]) -> Tree:
    """Sets leaves, and recomputes their ancestors with `combine` (`jnp.sum`, `jnp.min` or `jnp.max`)."""
    levels = []
    for level in reversed(tree):
        flat = level.reshape(-1).at[index].set(values, mode="promise_in_bounds", wrap_negative_indices=False)
        levels.append(flat.reshape(level.shape))
        index = jax.lax.div(index, level.shape[1])
        values = combine(_rows(levels[-1], index), axis=1)
    return tuple(reversed(levels))


@fused("tree_assign", in_place=1)
def assign_sums(tree: Tree, index: Int[Array, " n"], values: Float[Array, " n"]) -> Tree:
    return assign(tree, index, values, jnp.sum)


@fused("tree_find")
def find(tree: Tree, fractions: Float[Array, " n"]) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """The leaves of a sum tree at these fractions of its total, and their values. None is ever zero."""
    branching = tree[0].shape[1]
    before = jnp.tri(branching, k=-1, dtype=jnp.float32).T
    remaining = fractions * tree[0].sum()
    index = jnp.zeros(len(fractions), jnp.int32)
    for level in tree:
        children = _rows(level, index)
        # A product with a triangle is a prefix sum, and much faster than `cumsum` on the CPU.
        starts = jnp.matmul(children, before, precision="highest")
        reached = (starts <= remaining[:, None]) & (children > 0)
        child = jnp.where(reached, jnp.arange(branching), 0).max(axis=1)
        remaining = jnp.maximum(remaining - _pick(starts, child), 0)  # a fused multiply can round below zero
        index = index * branching + child
    return index, _pick(children, child)


def _rows(level: Float[Array, "nodes branching"], index: Int[Array, " n"]) -> Float[Array, "n branching"]:
    return level.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _pick(rows: Float[Array, "n branching"], column: Int[Array, " n"]) -> Float[Array, " n"]:
    return jnp.take_along_axis(rows, column[:, None], axis=1, mode="promise_in_bounds")[:, 0]
