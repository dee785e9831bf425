import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernel_builds import assert_agree, normals, spoilt, with_gradients, with_kernels

from reverie.kernels.convolution import convolve


def by_loops(x, weight, bias, upstream, size, stride):
    """The outputs after the ReLU, and the three gradients, one patch at a time."""
    y, of_x, of_weight = np.zeros_like(upstream), np.zeros_like(x), np.zeros_like(weight)
    for row, column in np.ndindex(y.shape[1:3]):
        place = np.s_[:, row * stride : row * stride + size, column * stride : column * stride + size]
        patch = x[place].reshape(len(x), -1)
        y[:, row, column] = np.maximum(patch @ weight + bias, 0)
        slopes = upstream[:, row, column] * (y[:, row, column] > 0)
        of_x[place] += (slopes @ weight.T).reshape(x[place].shape)
        of_weight += patch.T @ slopes
    return y, of_x, of_weight, (upstream * (y > 0)).sum(axis=(0, 1, 2))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(*(st.integers(1, most) for most in (5, 3, 3, 9, 9, 19, 70)))
@example(1, 1, 1, 1, 1, 1, 1)
@example(9, 2, 2, 17, 15, 33, 150)  # large enough for threads, with sums in several parts
def test_a_convolution_of_any_size_is_that_of_plain_loops(batch, span, stride, rows, columns, channels, filters):
    size = span * stride
    height, width = (rows - 1) * stride + size, columns * stride + size - 1  # some columns are never read
    shapes = (batch, height, width, channels), (size * size * channels, filters), filters
    # Halves, so that every sum is exact.
    arguments = [np.round(2 * own) / 2 for own in normals(*shapes, (batch, rows, columns, filters))]

    def both_ways(x, weight, bias, upstream):
        y, pull_back = jax.vjp(lambda *own: convolve(*own, size, stride, relu=True), x, weight, bias)
        return y, *pull_back(upstream)

    expected = by_loops(*arguments, size, stride)
    for program in with_kernels(both_ways, *arguments):
        for found, own in zip(program(*arguments), expected, strict=True):
            np.testing.assert_array_equal(found, own)


@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None)])
def test_seeds_may_share_the_images_or_the_weights(axes):
    shapes = [own if axis is None else (3, *own) for axis, own in zip(axes, [(2, 7, 9, 3), (48, 5)], strict=True)]
    layer = jax.vmap(lambda x, weight: convolve(x, weight, None, 4, 2), axes)
    assert_agree(with_gradients(layer), normals(*shapes))


def test_a_convolution_passes_on_what_is_not_finite():
    assert_agree(lambda *own: convolve(*own, 3, 1, relu=True), *spoilt(normals((1, 5, 5, 2), (18, 3), 3)))


def test_a_penalty_on_its_gradient_has_a_gradient():
    def penalty(x, weight, bias):
        return (jax.grad(lambda x: (convolve(x, weight, bias, 2, 1) ** 2).sum())(x) ** 2).sum()

    assert_agree(jax.value_and_grad(penalty, (0, 1, 2)), normals((2, 4, 3, 2), (8, 3), 3), tolerance=1e-4)


def test_it_has_a_gradient_outside_jit():
    x, weight = normals((1, 2, 2, 1), (4, 1))
    gradient = jax.grad(lambda own: convolve(x, own, None, 2, 1).sum())(weight)
    np.testing.assert_allclose(gradient.ravel(), x.ravel(), rtol=1e-6)
