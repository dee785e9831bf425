import jax
import numpy as np
import pytest

from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, NoisyDense, with_noise

INPUTS, OUTPUTS = 100, 400


def plain_layer(init, is_output=False):
    layer = jax.jit(lambda key: Dense.create(INPUTS, OUTPUTS, init, key, is_output))(jax.random.key(0))
    return jax.device_get(layer)


def unit_noise_layer(factorised):
    """Its draws are the bare noise."""
    ones = Dense(np.ones((3, 2), np.float32), np.ones(2, np.float32))
    return NoisyDense(jax.tree.map(np.zeros_like, ones), ones, factorised)


def draws(network):
    many = jax.jit(lambda key: jax.vmap(with_noise, (None, 0))(network, jax.random.split(key, 20_000)))
    return jax.device_get(many(jax.random.key(0)))


def assert_uniform(values, limit):
    assert np.abs(values).max() <= limit * (1 + 1e-6)
    quartiles = np.quantile(np.asarray(values) / limit, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=4 / np.sqrt(values.size))


def assert_standard_normal(values):
    moments = [np.mean(values**power) for power in (1, 2, 4)]
    np.testing.assert_allclose(moments, [0, 1, 3], atol=0.03, rtol=0.05)


def test_a_layer_acts_on_the_last_axis():
    random = np.random.default_rng(0)
    weight, bias, x = (random.standard_normal(size, np.float32) for size in [(3, 4), 4, (2, 5, 3)])
    np.testing.assert_allclose(jax.jit(lambda x: Dense(weight, bias)(x))(x), x @ weight + bias, atol=1e-5)


def test_uniform_start_is_bounded_by_the_root_of_the_fan_in():
    layer = plain_layer("uniform")
    assert_uniform(layer.weight, 0.1)
    assert_uniform(layer.bias, 0.1)


def test_he_start_is_wider_and_has_no_bias():
    layer = plain_layer("he")
    assert_uniform(layer.weight, np.sqrt(6 / INPUTS))
    assert not layer.bias.any()


@pytest.mark.parametrize(("is_output", "squared_gain"), [(False, 2), (True, 1)])
def test_orthogonal_start_has_its_gain_and_no_bias(is_output, squared_gain):
    layer = plain_layer("orthogonal", is_output)
    np.testing.assert_allclose(layer.weight @ layer.weight.T, squared_gain * np.eye(INPUTS), atol=1e-4)
    assert not layer.bias.any()


@pytest.mark.parametrize(("noise", "limit", "sigma"), [("factorised", 0.1, 0.03), ("independent", 0.03**0.5, 0.017)])
def test_noisy_weights_and_biases_both_start_from_the_fan_in(noise, limit, sigma):
    config = NetConfig(noisy=True, noise=noise, noise_scale=0.3)
    layer = jax.jit(lambda key: NoisyDense.create(INPUTS, OUTPUTS, config, key))(jax.random.key(0))
    assert_uniform(layer.mean.weight, limit)
    assert_uniform(layer.mean.bias, limit)
    np.testing.assert_allclose(layer.sigma.weight, sigma, rtol=1e-6)
    np.testing.assert_allclose(layer.sigma.bias, sigma, rtol=1e-6)


def test_a_factorised_layer_with_given_noise_and_with_none():
    mean = Dense(np.float32([[0.5], [-0.5]]), np.float32([0]))
    layer = NoisyDense(mean, jax.tree.map(lambda leaf: np.full_like(leaf, 0.1), mean), True)
    both = jax.jit(lambda x, normals: (layer.perturbed(normals)(x), layer(x)))
    np.testing.assert_allclose(both(np.float32([1, 2]), np.float32([4, -1, 0.25])), [[-0.45], [-0.5]], atol=1e-6)


def test_factorised_noise_is_an_outer_product_of_signed_roots_of_normals():
    noise = draws(unit_noise_layer(factorised=True))
    by_input = noise.weight / noise.bias[:, None]
    np.testing.assert_allclose(by_input[..., 0], by_input[..., 1], rtol=1e-4)
    roots = np.hstack([by_input[..., 0], noise.bias])
    assert_standard_normal(roots * np.abs(roots))
    np.testing.assert_allclose(np.corrcoef(roots.T), np.eye(5), atol=0.03)


def test_independent_noise_is_normal_and_unrelated_within_and_between_layers():
    layers = draws((unit_noise_layer(factorised=False),) * 2)
    noise = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(layers)])
    assert_standard_normal(noise)
    np.testing.assert_allclose(np.corrcoef(noise.T), np.eye(16), atol=0.035)


def test_a_batch_shares_one_draw():
    outputs = jax.jit(lambda key, x: with_noise(unit_noise_layer(True), key)(x))(jax.random.key(0), np.ones((2, 3)))
    first, second = np.asarray(outputs)
    assert first.all()
    np.testing.assert_array_equal(first, second)


def test_layer_norm_standardises_each_example_before_the_relu():
    x = np.random.default_rng(0).normal([[5], [-2]], [[3], [1]], (2, 16)).astype(np.float32)
    standard = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    same = Dense(np.eye(16, dtype=np.float32), np.zeros(16, np.float32))
    normalised, plain = jax.jit(lambda x: (same(x, relu=True, layer_norm=True), same(x, relu=True)))(x)
    np.testing.assert_allclose(normalised, np.maximum(standard, 0), atol=1e-4)
    np.testing.assert_array_equal(plain, np.maximum(x, 0))


@pytest.mark.parametrize("rows", [1, 3, 9])
def test_a_large_noisy_layer_acts_as_a_small_one_with_the_same_gradients(rows, monkeypatch):
    x = np.random.default_rng(0).normal(size=(rows, 5)).astype(np.float32)

    def results():
        layer = NoisyDense.create(5, 7, NetConfig(), jax.random.key(0))
        output, pull_back = jax.vjp(lambda layer, x: with_noise(layer, jax.random.key(1))(x), layer, x)
        of_layer, of_x = pull_back(output)
        return isinstance(layer.mean.weight, tuple), output, of_layer.mean.matrix, of_layer.sigma.matrix, of_x

    small = jax.jit(lambda: results())()
    monkeypatch.setattr("reverie.nets.dense.LARGE_WEIGHTS", 35)
    large = jax.jit(lambda: results())()
    assert large[0] and not small[0]
    for found, expected in zip(large[1:], small[1:], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
