import jax
import numpy as np
import pytest

from reverie.maths.moments import MAX_COUNT, Moments

update = jax.jit(Moments.update)


def merged(batches):
    moments = Moments.start(batches[0].shape[1:])
    for batch in batches:
        moments = update(moments, np.float32(batch))
    return moments


@jax.jit
def robustly_merged(batches):
    start = Moments.start(batches.shape[2:])
    return jax.lax.scan(lambda old, batch: (old.update_robustly(batch, 10), None), start, batches)[0]


def test_batches_of_any_size_merge_to_the_moments_of_all_the_data():
    data = np.random.default_rng(0).normal([0, 1e4, -3e-4], [1, 50, 1e-5], (42, 3))
    moments = merged(np.split(data, [1, 21, 22]))
    np.testing.assert_allclose(moments.mean, data.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, data.var(axis=0), rtol=1e-3)
    np.testing.assert_allclose(moments.deviation, data.std(axis=0), rtol=1e-3)
    assert moments.samples == 42


def test_a_constant_standardises_to_nearly_zero():
    constant = np.float32([0, 0.1, 123456.7])
    moments = merged([np.tile(constant, (20, 1))] * 50)
    assert np.abs((constant - moments.mean) / moments.deviation).max() < 0.1


def test_the_count_stops_before_it_overflows():
    moments = update(Moments.start((3,))._replace(samples=np.int32(MAX_COUNT)), np.ones((20, 3), np.float32))
    assert moments.samples == MAX_COUNT
    np.testing.assert_allclose(moments.mean, 0, atol=1e-6)


@pytest.mark.parametrize("when", [0, 3, 25, 90])
@pytest.mark.parametrize("outlier", [-9999, 1e9])
def test_one_outlier_hardly_moves_robust_moments_whenever_it_comes(when, outlier):
    data = np.float32(np.random.default_rng(0).normal(5, 2, (100, 20, 1)))
    data[when, 7] = outlier
    moments = robustly_merged(data)
    assert moments.mean == pytest.approx(5, abs=0.2) and moments.deviation == pytest.approx(2, rel=0.1)


def test_an_outlier_in_an_input_that_has_not_varied_yet_does_not_hide_what_follows():
    flags = np.float32(np.random.default_rng(0).integers(2, size=(100, 20, 1)))
    flags[:25], flags[24, 7] = 0, 1e9
    assert robustly_merged(flags).deviation == pytest.approx(0.5, rel=0.1)


def test_robust_moments_follow_an_input_that_wakes_late_or_changes_its_scale():
    noise = np.random.default_rng(0).normal(0, 1, (200, 20, 2))
    data = np.float32(np.where(np.arange(200)[:, None, None] < 20, noise * [0, 1], noise * [1e-3, 1e4]))
    np.testing.assert_allclose(robustly_merged(data).deviation, data.std(axis=(0, 1)), rtol=0.15)
