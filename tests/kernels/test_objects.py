import jax
import numpy as np
import pytest
from kernel_builds import assert_agree, normals, spoilt, with_gradients, with_kernels

from reverie.kernels.columns import affine, attend, layer_norm


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "objects", "batch"), [(1, 1, 1, 1), (21, 9, 5, 3), (7, 70, 25, 17)])
def test_a_dense_layer_of_objects_has_the_plain_values_and_gradients(relu, inputs, outputs, objects, batch):
    arguments = normals((inputs, objects, batch), (inputs, outputs), outputs)
    assert_agree(with_gradients(lambda *own: affine(*own, relu)), arguments)


@pytest.mark.parametrize(("width", "objects", "batch"), [(3, 1, 1), (21, 5, 7)])
def test_layer_norm_does_too(width, objects, batch):
    arguments = normals((width, objects, batch), width, width)
    assert_agree(with_gradients(lambda *own: layer_norm(*own, 1e-3)), arguments, tolerance=1e-4)


@pytest.mark.parametrize(
    ("heads", "size", "queries", "objects", "batch"), [(1, 1, 1, 2, 1), (2, 5, 3, 7, 19), (3, 18, 9, 5, 32)]
)
def test_attention_does_too(heads, size, queries, objects, batch):
    arguments = normals((heads, size, queries, batch), *[(heads, size, objects, batch)] * 2)
    assert_agree(with_gradients(lambda *own: attend(*own, None)), arguments, tolerance=1e-4)


def test_attention_gives_the_value_of_the_key_that_matches():
    key, [value] = 30 * np.eye(3, dtype=np.float32).reshape(1, 3, 3, 1), normals((1, 3, 3, 1))
    for program in with_kernels(lambda *own: attend(*own, None)[0], key[:, :, ::-1], key, value):
        np.testing.assert_allclose(program(key[:, :, ::-1], key, value), value[0, :, ::-1], atol=1e-6)


def block(x, weight, gain):
    by_head = affine(x, weight, gain, relu=True).reshape(2, 3, *x.shape[1:])
    return layer_norm(x + attend(by_head, by_head, by_head, None)[0], gain, gain, 1e-3)


def test_they_pass_on_nan():
    assert_agree(block, *spoilt(normals((6, 4, 5), (6, 6), 6), [np.nan]), tolerance=1e-4)


def test_seeds_may_share_their_inputs():
    arguments = normals((6, 4, 5), (3, 6, 6), (3, 6))
    assert_agree(with_gradients(jax.vmap(block, (None, 0, 0))), arguments, tolerance=1e-4)
