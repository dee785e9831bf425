import jax
import numpy as np
import pytest

from reverie.maths.losses import huber, midpoints, quantile_loss

loss_and_gradient = jax.jit(jax.value_and_grad(quantile_loss), static_argnums=3)
EXAMPLE = np.float32([0, 1]), np.float32([0.25, 0.75]), np.float32([-1, 0.5, 3])


def test_huber_is_quadratic_inside_kappa_and_linear_outside():
    found = jax.jit(lambda error: huber(error, 2.0))(np.float32([-5, -2, -1, 0, 0.5, 3]))
    np.testing.assert_allclose(found, [8, 2, 0.5, 0, 0.125, 4])


def test_midpoints_halve_equal_slices():
    np.testing.assert_allclose(midpoints(4), [0.125, 0.375, 0.625, 0.875])


@pytest.mark.parametrize(("kappa", "expected"), [(1.0, 0.854167), (2.0, 0.572917), (0.0, 1.25)])
def test_quantile_loss_of_two_quantiles_and_three_targets(kappa, expected):
    assert loss_and_gradient(*EXAMPLE, kappa)[0] == pytest.approx(expected, abs=1e-5)


def test_quantile_loss_pulls_each_quantile_by_its_fraction():
    np.testing.assert_allclose(loss_and_gradient(*EXAMPLE, 1.0)[1], [0.125, -0.125], atol=1e-6)


@pytest.mark.parametrize("kappa", [0.0, 0.5])
def test_fractions_belong_to_quantiles_even_when_targets_are_as_many(kappa):
    random = np.random.default_rng(0)
    quantiles, targets = np.float32(random.normal(size=(2, 5)))
    fractions = np.float32(random.random(5))
    expected, slopes = 0.0, np.zeros(5)
    for index, (quantile, fraction) in enumerate(zip(quantiles, fractions, strict=True)):
        for error in targets - quantile:
            weight, inside = abs(fraction - (error < 0)) / 5, abs(error) < kappa
            expected += weight * (error**2 / (2 * kappa) if inside else abs(error) - kappa / 2)
            slopes[index] -= weight * (error / kappa if inside else np.sign(error))
    loss, gradient = loss_and_gradient(quantiles, fractions, targets, kappa)
    assert loss == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(gradient, slopes, atol=1e-5)
