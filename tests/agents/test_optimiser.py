import jax
import numpy as np
import pytest

from reverie.agents.config import OptimiserConfig
from reverie.agents.optimiser import Optimiser
from reverie.config.fields import Schedule

RATE, EPSILON = 0.1, 0.01
# Sizes on both sides of epsilon, so that its place in the formula shows.
GRADIENTS = np.float32(np.random.default_rng(0).normal(size=(20, 4)) * [1e-3, 0.03, 1, 10])


def descend(gradients, **settings):
    """The weights after each step from zero, and each gradient's norm. The weights are a tree of two arrays."""
    base = {"learning_rate": Schedule.constant(RATE), "epsilon": EPSILON, "max_norm": None}
    optimiser = Optimiser(OptimiserConfig(**base | settings))

    def step(carry, inputs):
        weights, state, norm = optimiser.step(carry[0], inputs[0], carry[1], inputs[1])
        return (weights, state), (weights, norm)

    def run(gradients, steps):
        weights = [jax.numpy.zeros_like(part[0]) for part in gradients]
        return jax.lax.scan(step, (weights, optimiser.init(weights)), (gradients, steps))[1]

    weights, norms = jax.jit(run)(np.split(gradients, 2, axis=1), np.arange(len(gradients)))
    return np.hstack(weights), np.asarray(norms)


def running_mean(values, decay):
    means = [0.0]
    for value in np.float64(values):
        means.append(decay * means[-1] + (1 - decay) * value)
    return np.array(means[1:])


def adam_directions(gradients):
    count = np.arange(1, len(gradients) + 1)[:, None]
    mean = running_mean(gradients, 0.9) / (1 - 0.9**count)
    return mean / (np.sqrt(running_mean(gradients**2, 0.999) / (1 - 0.999**count)) + EPSILON)


def test_adam_has_epsilon_outside_the_root():
    weights, _ = descend(GRADIENTS, kind="adam")
    np.testing.assert_allclose(weights, -RATE * adam_directions(GRADIENTS).cumsum(axis=0), atol=2e-5)


@pytest.mark.parametrize("in_root", [False, True])
def test_rmsprop_is_centred(in_root):
    variance = running_mean(GRADIENTS**2, 0.95) - running_mean(GRADIENTS, 0.95) ** 2
    directions = GRADIENTS / (np.sqrt(variance + EPSILON) if in_root else np.sqrt(variance) + EPSILON)
    weights, _ = descend(GRADIENTS, kind="rmsprop", epsilon_in_root=in_root)
    np.testing.assert_allclose(weights, -RATE * directions.cumsum(axis=0), atol=2e-5)


def test_clipping_is_global_and_comes_first():
    norms = np.linalg.norm(GRADIENTS, axis=1)
    assert norms.min() < 5 < norms.max()
    weights, reported = descend(GRADIENTS, kind="adam", max_norm=5.0)
    clipped = GRADIENTS * np.minimum(1, 5 / norms)[:, None]
    np.testing.assert_allclose(weights, -RATE * adam_directions(clipped).cumsum(axis=0), atol=2e-5)
    np.testing.assert_allclose(reported, norms, rtol=1e-5)


def test_the_rate_follows_its_schedule():
    weights, _ = descend(GRADIENTS, kind="adam", learning_rate=Schedule(((0, RATE), (10, 0.0))))
    rates = np.interp(np.arange(20), [0, 10], [RATE, 0])[:, None]
    np.testing.assert_allclose(weights, -(rates * adam_directions(GRADIENTS)).cumsum(axis=0), atol=2e-5)


@pytest.mark.parametrize(("kind", "in_root"), [("adam", False), ("rmsprop", False), ("rmsprop", True)])
def test_a_steady_gradient_keeps_descending_with_finite_steps(kind, in_root):
    steady = np.tile(np.linspace(0.1, 30, 64, dtype=np.float32), (1000, 1))
    weights, _ = descend(steady, kind=kind, epsilon=1e-8, epsilon_in_root=in_root)
    assert np.isfinite(weights).all()
    assert (weights[-1] < weights[500]).all()


def test_clipping_a_zero_gradient_moves_nothing():
    weights, _ = descend(np.zeros((2, 4), np.float32), kind="adam", max_norm=1.0)
    np.testing.assert_array_equal(weights, 0)


def test_each_element_of_the_gradient_can_be_clipped():
    config = OptimiserConfig(learning_rate=Schedule.constant(1e-3), max_value=1.0)
    optimiser, weights = Optimiser(config), np.zeros(3, np.float32)
    _, state, _ = optimiser.step(weights, np.float32([-5, 0.5, 3]), optimiser.init(weights), np.int32(0))
    np.testing.assert_allclose(state.mu, [-0.1, 0.05, 0.1], rtol=1e-5)


def test_weight_decay_is_adamws():
    expected = [np.zeros(4)]
    for direction in adam_directions(GRADIENTS):
        expected.append(expected[-1] - RATE * (direction + 0.5 * expected[-1]))
    np.testing.assert_allclose(descend(GRADIENTS, weight_decay=0.5)[0], expected[1:], atol=2e-5)
