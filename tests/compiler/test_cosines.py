import jax
import numpy as np

from reverie.compiler.cosines import cos_pi


def test_the_series_is_the_cosine():
    x = np.concatenate([np.arange(-64, 64.25, 0.25), np.random.default_rng(0).uniform(-1, 64, 1000)], dtype=np.float32)
    np.testing.assert_allclose(jax.jit(cos_pi)(x), np.cos(np.pi * x.astype(np.float64)), atol=5e-7)
