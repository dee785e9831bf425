import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.compiler.columns import mean_of_objects, mixtures, products, unscaled_weights
from reverie.kernels.columns import layer_norm


def test_layer_norm_and_the_mean_match_numpy_with_the_batch_first():
    random = np.random.default_rng(0)
    objects, (gain, bias) = random.standard_normal((3, 5, 4), np.float32), random.standard_normal((2, 4), np.float32)
    scores = (objects - objects.mean(-1, keepdims=True)) / np.sqrt(objects.var(-1, keepdims=True) + 0.1)
    normed, mean = jax.jit(lambda x: (layer_norm(x, gain, bias, 0.1).T, mean_of_objects(x)))(objects.T)
    np.testing.assert_allclose(normed, scores * gain + bias, atol=1e-5)
    np.testing.assert_allclose(mean, objects.mean(axis=1), atol=1e-6)


def test_top_two_of_the_worked_logits():
    def top_two(logits):
        weights = unscaled_weights(logits[None, :, None], 2).ravel()
        return weights / weights.sum()

    assert top_two(jnp.array([2.0, 1, 0, -1])) == pytest.approx([0.731059, 0.268941, 0, 0], abs=1e-5)
    slopes = jax.grad(lambda logits: top_two(logits)[0])(jnp.array([2.0, 1, 0, -1]))
    assert slopes == pytest.approx([0.196612, -0.196612, 0, 0], abs=1e-5)
    assert top_two(jnp.array([0.0, 1, 1, 1])).tolist() == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize(("size", "on_cpu"), [(3, True), (20, True), (3, False)])
def test_products_and_mixtures_have_the_values_and_gradients_of_einsum(size, on_cpu, monkeypatch):
    monkeypatch.setattr("reverie.compiler.columns.is_for_cpu", lambda: on_cpu)
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(2, size, count, 3)).astype(np.float32) for count in (5, 4, 5)]

    def ours(key, query, value):
        return jnp.sin(mixtures(jnp.sin(products(key, query)), value)).sum()

    def plain(key, query, value):
        return jnp.sin(jnp.einsum("hkqb,hdkb->hdqb", jnp.sin(jnp.einsum("hdkb,hdqb->hkqb", key, query)), value)).sum()

    results = [jax.tree.leaves(jax.jit(jax.value_and_grad(own, (0, 1, 2)))(*arrays)) for own in (ours, plain)]
    for own, expected in zip(*results, strict=True):
        np.testing.assert_allclose(own, expected, atol=2e-4)
