import jax
import numpy as np
import pytest
from tiny_agents import run_once, tiny_agent

from reverie.agents.value.heads import Head, dueling
from reverie.agents.value.network import cosines
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, NoisyDense


def test_dueling_centres_advantages_for_each_example_and_atom_apart():
    advantages = np.float32([[[1, 0], [2, 0], [6, 3]], [[10, -1], [10, -1], [40, -1]]])
    found = run_once(dueling, np.float32([[[1, 0]], [[0, 5]]]), advantages)
    np.testing.assert_allclose(found, [[[-1, -1], [0, -1], [4, 2]], [[-10, 5], [-10, 5], [20, 5]]], atol=1e-5)


def test_cosines_count_from_one():
    found = run_once(lambda fractions: cosines(fractions, 4), np.float32([0.25]))
    np.testing.assert_allclose(found, [[0.707107, 0, -0.707107, -1]], atol=1e-5)


def test_cosines_stay_exact_at_high_frequencies():
    fractions = np.random.default_rng(0).random((3, 50), np.float32)
    expected = np.cos(np.pi * np.arange(1, 65) * np.float64(fractions)[..., None])
    np.testing.assert_allclose(run_once(lambda fractions: cosines(fractions, 64), fractions), expected, atol=1e-4)


@pytest.mark.parametrize("shared_streams", [False, True])
def test_a_dueling_head_matches_numpy(shared_streams):
    def run(key, features):
        config = NetConfig(hidden=(8,), dueling=True, shared_streams=shared_streams, layer_norm=False, noisy=False)
        head = Head(5, 3, 2, config, key)
        return head, head(features)

    def apply(layer, x):
        return x @ layer.weight + layer.bias

    features = np.random.default_rng(0).standard_normal((4, 5), np.float32)
    head, found = run_once(run, jax.random.key(0), features)
    advantages = apply(head.output, apply(head.hidden, features).clip(0)).reshape(4, 3, 2)
    value = apply(head.value_output, apply(head.hidden if shared_streams else head.value_hidden, features).clip(0))
    np.testing.assert_allclose(found, value[:, None] + advantages - advantages.mean(1, keepdims=True), atol=1e-5)


def test_every_layer_of_a_noisy_head_is_noisy_and_no_other():
    def kinds(part):
        return [type(node) for node in jax.tree.leaves(part, lambda node: isinstance(node, Dense | NoisyDense))]

    net = {"hidden": (6, 6), "noisy": True, "dueling": True, "shared_streams": False}
    network = jax.eval_shape(tiny_agent(distribution="iqn", net=net).init, jax.random.key(0)).target.network
    assert kinds(network.head) == [NoisyDense] * 4
    assert kinds((network.torso, network.embedding)) == [Dense] * 2
