import jax
import numpy as np
import pytest

from reverie.maths.returns import monte_carlo, n_step_return, retrace


@pytest.mark.parametrize(
    ("length", "terminated", "expected"),
    [
        pytest.param(3, False, (2.62, 0.729), id="a full window"),
        pytest.param(3, True, (2.62, 0), id="the terminal reward counts"),
        pytest.param(2, False, (1, 0.81), id="a short window has its own discount"),
        pytest.param(2, True, (1, 0), id="rewards after the end do not count"),
        pytest.param(1, False, (1, 0.9), id="one step"),
    ],
)
def test_return_and_discount(length, terminated, expected):
    found = jax.jit(n_step_return)(np.float32([1, 0, 2]), length, terminated, np.float32(0.9))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("last_value", "expected"), [(0, [2.62, 1.8, 2]), (5, [6.265, 5.85, 6.5])])
@pytest.mark.parametrize("steps", [2, 3])
def test_monte_carlo_returns(last_value, expected, steps):
    found = monte_carlo(np.float32([1, 0, 2, 77]), 3, np.float32(last_value), np.float32(0.9), steps)
    np.testing.assert_allclose(found, expected[:steps], atol=1e-5)


@pytest.mark.parametrize(("last_value", "expected"), [(0, [2.822388, 3.105, 2]), (5, [4.467194, 6.9525, 6.5])])
def test_retrace_ignores_what_lies_past_the_end(last_value, expected):
    taken, traces = np.float32([9, 2, 1, 77]), 0.95 * np.float32([1, 0.5, 1, 1])
    found = retrace(np.float32([1, 0, 2, 77]), taken, traces, np.float32([9, 1.5, 2.5, last_value, 77]), 3, 0.9)
    np.testing.assert_allclose(found[:3], expected, atol=1e-5)
