"""The statistics of Agarwal et al. 2021 (arXiv 2108.13264), with 95% percentile intervals.

Scores are one array of seeds for each task. The bootstrap is stratified: it redraws each task's seeds apart.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float, Int

RESAMPLES = 2000

Scores = Sequence[Float[np.ndarray, "*resamples seeds"]]


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


def interquartile_mean(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    return np.asarray(scipy.stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1))


def mean(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    return np.asarray(np.mean([own.mean(axis=-1) for own in scores], axis=0))


def median(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    """Of the tasks' means."""
    return np.asarray(np.median([own.mean(axis=-1) for own in scores], axis=0))


def estimate(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> Estimate:
    random = np.random.default_rng(0)
    redrawn = [random.choice(own, (RESAMPLES, len(own))) for own in scores]
    return _with_interval(statistic(scores), statistic(redrawn))


def mean_curve(curves: Float[np.ndarray, "seeds points"]) -> Estimate:
    shares = _shares(np.random.default_rng(0), len(curves))
    return _with_interval(curves.mean(axis=0), shares @ curves)


def performance_profile(scores: Scores, thresholds: Float[np.ndarray, " points"]) -> Estimate:
    """The share of runs that score above each threshold. Each task weighs the same."""
    random, above = np.random.default_rng(0), [1.0 * (own[:, None] > thresholds) for own in scores]
    redrawn = sum(_shares(random, len(own)) @ own for own in above) / len(above)
    return _with_interval(np.mean([own.mean(axis=0) for own in above], axis=0), redrawn)


def probability_of_improvement(first: Scores, second: Scores) -> Estimate:
    """That a run of `first` beats one of `second` on a task drawn at random. A tie counts half."""
    random = np.random.default_rng(0)
    wins = [(1 + np.sign(ours[:, None] - theirs)) / 2 for ours, theirs in zip(first, second, strict=True)]
    redrawn = [(_shares(random, len(own)) @ own * _shares(random, own.shape[1])).sum(axis=1) for own in wins]
    return _with_interval(np.mean([own.mean() for own in wins]), np.mean(redrawn, axis=0))


def _shares(random: np.random.Generator, seeds: int) -> Float[np.ndarray, "resamples seeds"]:
    """How much of each resample each seed makes up."""
    counts: Int[np.ndarray, "resamples seeds"] = random.multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
    return counts / seeds


def _with_interval(value: Any, redrawn: Any) -> Estimate:
    return Estimate(value, *np.percentile(redrawn, [2.5, 97.5], axis=0))
