import jax
import numpy as np
import pytest

from reverie.compiler import products
from reverie.nets.attention import through
from reverie.nets.dense import Dense


def through_columns(x, weight):
    return through(Dense(weight, weight[0]), x.T[..., None])[..., 0].T


@pytest.mark.parametrize(
    ("ours", "plain", "shape"),
    [
        (products.times, lambda x, weight: x @ weight, (5, 7)),
        (products.times, lambda x, weight: x @ weight, (5, 1)),
        (products.by_transposed, lambda x, weight: x @ weight.T, (7, 5)),
        (products.plus_bias, lambda x, bias: x + bias, (5,)),
        (through_columns, lambda x, weight: x @ weight + weight[0], (5, 5)),
        (through_columns, lambda x, weight: x @ weight + weight[0], (5, 7)),
    ],
)
@pytest.mark.shipped_compiler
def test_values_and_gradients_match_the_plain_form(ours, plain, shape):
    def with_gradients(function, *inputs):
        output, pull_back = jax.vjp(function, *inputs)
        return output, *pull_back(output**2)

    random = np.random.default_rng(0)
    inputs = [random.standard_normal(size, np.float32) for size in ((3, 5), shape)]
    found, expected = (jax.jit(with_gradients, static_argnums=0)(one, *inputs) for one in (ours, plain))
    for ours_array, plain_array in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours_array, plain_array, rtol=1e-5, atol=1e-4, strict=True)
