import numpy as np
import pytest
from rliable import library, metrics

from reverie.experiments.report import statistics

RANDOM = np.random.default_rng(0)
# Seeds by tasks, as rliable takes them. Rounded, so that there are ties.
OURS, THEIRS = (np.round(RANDOM.gamma(2, scale, (seeds, 4)) + np.arange(4), 1) for scale, seeds in ((1, 9), (0.7, 6)))


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)  # rliable draws from the global generator


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (statistics.interquartile_mean, metrics.aggregate_iqm),
        (statistics.mean, metrics.aggregate_mean),
        (statistics.median, metrics.aggregate_median),
    ],
)
def test_aggregates_agree_with_rliable(ours, theirs):
    points, intervals = library.get_interval_estimates({"a": OURS}, lambda own: np.array([theirs(own)]), reps=2000)
    value, *interval = statistics.estimate(ours, list(OURS.T))
    assert value == pytest.approx(points["a"][0], rel=1e-12)
    assert interval == pytest.approx(intervals["a"][:, 0], abs=0.06 * np.ptp(interval))


def test_profiles_agree_with_rliable():
    thresholds = np.arange(1.0, 8)
    points, intervals = library.create_performance_profile({"a": OURS}, thresholds, reps=1000)
    value, *interval = statistics.performance_profile(list(OURS.T), thresholds)
    assert value == pytest.approx(points["a"], abs=1e-12)
    assert np.array(interval) == pytest.approx(intervals["a"], abs=1.01 / OURS.size)


def test_the_probability_of_improvement_agrees_with_rliable():
    pair = {"a": (OURS, THEIRS)}
    points, intervals = library.get_interval_estimates(pair, metrics.probability_of_improvement, reps=400)
    value, *interval = statistics.probability_of_improvement(list(OURS.T), list(THEIRS.T))
    assert value == pytest.approx(points["a"], abs=1e-12)
    assert interval == pytest.approx(intervals["a"][:, 0], abs=0.03)


def test_the_bootstrap_never_mixes_tasks():
    assert statistics.estimate(statistics.interquartile_mean, [np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
