import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import PROPERTY

from reverie.replay import trees

SIZES = [1, 7, 49, 2500]  # one, two and three levels, with rows left partly empty
WRITES = 16
assign, find = jax.jit(trees.assign, static_argnums=3), jax.jit(trees.find)
seeds = strategies.integers(0, 2**32 - 1)


def written(size, fill, combine, random, draw):
    """A tree and a plain array after the same writes, some of which repeat a leaf."""
    tree, leaves = trees.build(size, fill), np.full(size, fill, np.float32)
    for _ in range(6):
        index = np.int32([*random.integers(0, size, WRITES - 1), size - 1])
        leaves[index] = draw()
        tree = assign(tree, index, leaves[index], combine)
    return tree, leaves


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("name", "fill"), [("sum", 0), ("min", np.inf), ("max", 0)])
@PROPERTY
@given(seed=seeds)
def test_the_root_matches_numpy(size, name, fill, seed):
    random = np.random.default_rng(seed)
    tree, leaves = written(size, fill, getattr(jnp, name), random, lambda: random.lognormal(0, 3, WRITES))
    assert getattr(np, name)(np.asarray(tree[0])) == pytest.approx(getattr(np, name)(leaves), rel=1e-5)


@pytest.mark.parametrize("size", SIZES)
@PROPERTY
@given(seed=seeds)
def test_find_matches_a_search_of_the_running_sum(size, seed):
    random = np.random.default_rng(seed)
    tree, leaves = written(size, 0, jnp.sum, random, lambda: [*random.integers(0, 5, WRITES - 1), 1])
    points = random.integers(0, leaves.sum(), 64) + 0.5
    index, values = find(tree, np.float32(points / leaves.sum()))
    expected = np.searchsorted(leaves.cumsum(), points)
    np.testing.assert_array_equal(index, expected)
    np.testing.assert_array_equal(values, leaves[expected])


@pytest.mark.parametrize("size", SIZES[1:])
@PROPERTY
@given(seed=seeds)
def test_rounding_never_finds_an_empty_leaf(size, seed):
    random = np.random.default_rng(seed)
    tree, leaves = written(size, 0, jnp.sum, random, lambda: [*random.lognormal(0, 8, WRITES - 1), 0])
    edges = random.choice(leaves.cumsum()[leaves > 0] / leaves.sum(), 62).clip(0, 1)
    index, values = find(tree, np.float32([0, 1, *edges]))
    assert np.min(values) > 0
    np.testing.assert_array_equal(values, leaves[index])


def test_huge_values_leave_no_error_behind():
    tree, index = trees.build(2500, 0), np.arange(WRITES, dtype=np.int32) * 150
    for value in (1e12, 2**-10):
        tree = assign(tree, index, np.full(WRITES, value, np.float32), jnp.sum)
    assert np.asarray(tree[0]).sum() == WRITES * 2**-10
