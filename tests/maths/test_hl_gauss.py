import jax.numpy as jnp
import numpy as np
import pytest

from reverie.maths.hl_gauss import gaussian_masses, padded_edges


def test_the_worked_example():
    edges = jnp.arange(5.0)
    np.testing.assert_allclose(gaussian_masses(1.7, edges), [0.1657, 0.4863, 0.3070, 0.0410], atol=1e-4)
    assert gaussian_masses(0.0, edges) @ (edges[:-1] + 0.5) == pytest.approx(0.6901, abs=1e-4)


@pytest.mark.parametrize("value", [-3.0, 0.4, 7.0])
def test_padding_keeps_the_mean_at_the_ends_too(value):
    edges = padded_edges(jnp.array([-3.0, 7.0]), 51)
    assert gaussian_masses(value, edges) @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(value, abs=2e-3)
