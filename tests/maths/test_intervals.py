import numpy as np
import pytest
import scipy.stats

from reverie.maths.intervals import is_above, mean_interval, student_quantile


@pytest.mark.parametrize("chance", [0.975, 0.9995])
def test_quantiles_are_near_students_and_never_narrower(chance):
    for freedom in (1, 2, 3, 7, 19, 1000):
        ratio = student_quantile(chance, freedom) / scipy.stats.t.ppf(chance, freedom)
        assert 0.999 < ratio < (1.02 if freedom >= 7 else 6)


def test_an_interval_is_students():
    samples = np.random.default_rng(0).normal(size=20)
    expected = scipy.stats.ttest_1samp(samples, 0).confidence_interval()
    np.testing.assert_allclose(mean_interval(samples)[1:3], expected, atol=1e-3)
    assert mean_interval(samples[:1]).low is None


def test_a_comparison_is_welchs():
    random = np.random.default_rng(0)
    pairs = [(random.normal(1, 1, 20), random.normal(0, 2, 9)) for _ in range(200)]
    expected = [scipy.stats.ttest_ind(*pair, equal_var=False, alternative="greater").pvalue < 0.025 for pair in pairs]
    assert [is_above(*pair) for pair in pairs] == expected and 20 < sum(expected) < 180
