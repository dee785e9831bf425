import jax
import numpy as np
import pytest

from reverie.maths import categorical

ATOMS = np.float32([-2, -1, 0, 1, 2])
MASSES = np.float32([0.1, 0.2, 0.4, 0.2, 0.1])
project = jax.jit(categorical.project)


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        pytest.param(0.5 + 0.9 * ATOMS, (0.03, 0.15, 0.32, 0.32, 0.18), id="shifted and shrunk"),
        pytest.param(ATOMS, MASSES, id="every point on its own atom"),
        pytest.param([1] * 5, (0, 0, 0, 1, 0), id="all on one atom"),
        pytest.param([0.3] * 5, (0, 0, 0.7, 0.3, 0), id="between two atoms"),
        pytest.param([-50, -2, 2, 3, 1e9], (0.3, 0, 0, 0, 0.7), id="at and beyond the ends"),
    ],
)
def test_projection(points, expected):
    np.testing.assert_allclose(project(np.float32(points), MASSES, ATOMS), expected, atol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(-10, 10), (0, 1e-3), (-7000, -3)])
def test_projection_keeps_the_mass_and_the_clipped_mean(low, high):
    random, width = np.random.default_rng(0), high - low
    atoms = np.linspace(low, high, 51, dtype=np.float32)
    points = np.float32(random.uniform(low - width / 4, high + width / 4, 80))
    masses = np.float32(random.dirichlet(np.ones(80)))
    projected = np.asarray(project(points, masses, atoms))
    assert projected.min() >= 0
    assert projected.sum() == pytest.approx(1, abs=1e-5)
    assert projected @ atoms == pytest.approx(masses @ points.clip(low, high), abs=1e-5 * width)


def test_cross_entropy_stays_exact_where_softmax_underflows():
    assert jax.jit(categorical.cross_entropy)(np.float32([0.5, 0.5]), np.float32([0, -1000])) == pytest.approx(500)


def test_entropy_ignores_empty_atoms():
    assert jax.jit(categorical.entropy)(np.float32([0.5, 0, 0.5])) == pytest.approx(np.log(2))
