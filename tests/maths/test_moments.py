import jax
import numpy as np

from reverie.maths.moments import MAX_COUNT, Moments

update = jax.jit(Moments.update)


def merged(batches):
    moments = Moments.start(batches[0].shape[1:])
    for batch in batches:
        moments = update(moments, np.float32(batch))
    return moments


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
