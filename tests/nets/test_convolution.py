import jax
import numpy as np
import pytest

from reverie.compiler import convolution
from reverie.kernels import library
from reverie.nets.convolution import Convolution, Filters
from reverie.nets.dense import Dense


@pytest.mark.parametrize(
    ("shape", "filters"),
    [
        pytest.param((10, 10, 4), Filters(5, 3, 1), id="stride 1"),
        pytest.param((20, 16, 3), Filters(4, 8, 4), id="overlapping strides"),
        pytest.param((11, 13, 2), Filters(3, 4, 2), id="pixels left over"),
        pytest.param((12, 5, 1), Filters(2, 5, 5), id="stride as wide as the kernel"),
        pytest.param((42, 39, 4), Filters(3, 8, 4), id="large, with its own gradients"),
        pytest.param((17, 15, 5), Filters(3, 3, 1, padded=True), id="large and padded"),
        pytest.param((21, 18, 2), Filters(3, 4, 2, padded=True), id="padded and strided"),
    ],
)
@pytest.mark.parametrize("on_cpu", [True, False])
def test_without_kernels_values_and_gradients_match_the_plain_convolution(shape, filters, on_cpu, monkeypatch):
    monkeypatch.setattr(convolution, "is_for_cpu", lambda: on_cpu)
    monkeypatch.setattr(library, "load", lambda: None)

    def ours(kernel, bias, images):
        return Convolution(Dense(kernel.reshape(-1, filters.channels), bias), filters)(images)

    def plain(kernel, bias, images):
        strides, layout = (filters.stride,) * 2, ("NHWC", "HWIO", "NHWC")
        padding = "SAME" if filters.padded else "VALID"
        return jax.lax.conv_general_dilated(images, kernel, strides, padding, dimension_numbers=layout) + bias

    def with_gradients(function):
        output, pull_back = jax.vjp(function, *inputs)
        return output, *pull_back(cotangent)

    random = np.random.default_rng(0)
    sizes = (filters.kernel, filters.kernel, shape[2], filters.channels), (filters.channels,), (3, *shape)
    inputs = [random.standard_normal(size, np.float32) for size in sizes]
    cotangent = random.standard_normal((3, *filters.output_shape(shape)), np.float32)
    with jax.default_matmul_precision("highest"):
        found, expected = jax.jit(lambda: (with_gradients(ours), with_gradients(plain)))()
    for ours_array, plain_array in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours_array, plain_array, atol=3e-4, strict=True)


def test_the_fan_in_counts_the_whole_kernel():
    layer = jax.jit(lambda: Convolution.create(4, Filters(32, 4, 2), "uniform", jax.random.key(0)))()
    assert np.abs(layer.dense.weight).max() == pytest.approx(1 / 8, rel=0.01)


def test_gradients_of_seeds_side_by_side_match_those_taken_alone():
    def gradient(key):
        layer = Convolution.create(4, Filters(3, 8, 4), "uniform", key)
        images = jax.random.normal(key, (2, 44, 44, 4))
        return jax.grad(lambda layer: (layer(images) ** 2).mean())(layer).dense.weight

    keys = jax.random.split(jax.random.key(0), 2)
    np.testing.assert_allclose(jax.jit(jax.vmap(gradient))(keys)[1], jax.jit(gradient)(keys[1]), atol=1e-6)
