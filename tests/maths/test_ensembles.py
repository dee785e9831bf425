import numpy as np

from reverie.maths import ensembles

HEADS = np.float32([[1.2, 0, 1.1], [1.2, 0, 1.1], [0.6, 3, 1.1]])


def test_deviation_divides_by_the_number_of_heads():
    np.testing.assert_allclose(ensembles.deviation(HEADS), [0.282843, 1.414214, 0], atol=1e-5)


def test_upside_counts_only_the_heads_above_the_mean():
    np.testing.assert_allclose(ensembles.upside(HEADS), [0.133333, 0.666667, 0], atol=1e-5)


def test_heads_vote_among_the_allowed_actions():
    assert ensembles.votes(HEADS, None).tolist() == [2, 1, 0]
    assert ensembles.votes(HEADS, np.array([False, True, True])).tolist() == [0, 1, 2]


def test_information_ratios_measure_regret_against_allowed_actions():
    ratios = ensembles.information_ratio(HEADS, None, 0.1, 1.0)
    np.testing.assert_allclose(ratios, [0.374167, 0.072818, 171.5729], rtol=1e-4)
    masked = ensembles.information_ratio(HEADS, np.array([True, False, True]), 0.1, 1.0)
    np.testing.assert_allclose(masked[::2], [0.128284**2 / (np.log(1.08) + 1e-5), 0], atol=1e-5)
