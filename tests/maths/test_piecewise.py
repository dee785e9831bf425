import jax
import numpy as np

from reverie.config.fields import Schedule
from reverie.maths.piecewise import Piecewise


def values_at(knots, steps):
    return np.asarray(jax.jit(jax.vmap(Piecewise.at, (None, 0)))(Piecewise.of(Schedule(knots)), np.int32(steps)))


def test_a_second_segment_starts_where_the_first_ends():
    knots = ((0, 1.0), (1_000_000, 0.1), (25_000_000, 0.01))
    found = values_at(knots, [500_000, 1_000_000, 1_000_001, 13_000_000, 30_000_000])
    np.testing.assert_allclose(found, [0.55, 0.1, 0.1, 0.055, 0.01], atol=1e-6)


def test_matches_interpolation_before_between_and_after_the_knots():
    knots, steps = ((10, 0.5), (20, 2.0), (21, -1.0), (50, 0.0)), np.arange(60)
    np.testing.assert_allclose(values_at(knots, steps), np.interp(steps, *np.transpose(knots)), atol=1e-6)


def test_one_knot_is_a_constant():
    np.testing.assert_array_equal(values_at(((0, 0.25),), [0, 2_000_000_000]), 0.25)


def test_two_knots_at_one_step_make_a_jump():
    np.testing.assert_array_equal(values_at(((0, 1.0), (5, 1.0), (5, 0.0)), [4, 6]), [1, 0])
