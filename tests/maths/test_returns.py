import jax
import numpy as np
import pytest

from reverie.maths.returns import n_step_return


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
