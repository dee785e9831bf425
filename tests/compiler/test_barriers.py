import jax
import numpy as np
import pytest

from reverie.compiler.barriers import elementwise, global_norm, image_as_floats, standard_normals
from reverie.compiler.philox import philox_key


def test_the_global_norm_is_that_of_all_numbers():
    assert jax.jit(global_norm)({"a": np.array([[1.0, 2], [2, 0]]), "b": np.array(4.0)}) == pytest.approx(5)


def test_normals_and_pixels_are_the_plain_ones():
    key, image = jax.random.key(0), np.array([[0, 7], [128, 255]], np.uint8)
    normals, floats = jax.jit(lambda: (standard_normals(key, 5), image_as_floats(image)))()
    np.testing.assert_allclose(normals, jax.random.normal(key, (5,)), atol=1e-6)
    np.testing.assert_array_equal(floats, image.astype(np.float32), strict=True)


def test_a_fenced_key_draws_what_a_plain_philox_key_draws():
    def draws(key):
        return jax.random.bits(key, (3,)), jax.random.bits(jax.random.fold_in(jax.random.split(key)[1], 9), (3,))

    words = np.array([3, 4], np.uint32)
    found, expected = jax.jit(
        lambda words: (draws(philox_key(words)), draws(jax.random.wrap_key_data(words, impl="philox4x32")))
    )(words)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_function_of_each_number_keeps_the_shape_and_the_order(rows):
    x = np.arange(1, 1 + 3 * rows, dtype=np.float32).reshape(rows, 3)
    np.testing.assert_allclose(jax.jit(lambda x: elementwise(jax.numpy.log, x))(x), np.log(x), atol=1e-6, strict=True)
