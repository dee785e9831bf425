"""Confidence intervals of a mean."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.wording import readable


class Interval(NamedTuple):
    """One sample has no bounds."""

    mean: float
    low: float | None
    high: float | None
    samples: int

    def __str__(self) -> str:
        ends = [readable(end) for end in (self.low, self.high) if end is not None]
        return readable(self.mean, 5) + (f" ({' to '.join(ends)})" if ends else "")

    @property
    def radius(self) -> float:
        return math.inf if self.high is None else self.high - self.mean

    @property
    def is_positive(self) -> bool:
        return self.low is not None and self.low > 0


def student_quantile(chance: float, freedom: float) -> float:
    """Wallace's approximation, which errs on the wide side. Importing SciPy's would add a twentieth to a short run."""
    z = NormalDist().inv_cdf(chance) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(z**2 / freedom))


def mean_interval(samples: Float[np.ndarray, " samples"], confidence: float = 0.95) -> Interval:
    mean, count = float(samples.mean()), len(samples)
    if count < 2:
        return Interval(mean, None, None, count)
    radius = student_quantile((1 + confidence) / 2, count - 1) * float(samples.std(ddof=1)) / math.sqrt(count)
    return Interval(mean, mean - radius, mean + radius, count)


def is_above(first: Float[np.ndarray, " some"], second: Float[np.ndarray, " others"], confidence: float = 0.95) -> bool:
    """Whether the mean of `first` is higher, by Welch's test on independent samples."""
    if min(len(first), len(second)) < 2:
        return False
    variances = np.array([own.var(ddof=1) / len(own) for own in (first, second)])
    if not variances.any():
        return bool(first.mean() > second.mean())
    freedom = 1 / ((variances / variances.sum()) ** 2 / (len(first) - 1, len(second) - 1)).sum()
    margin = student_quantile((1 + confidence) / 2, freedom) * math.sqrt(variances.sum())
    return bool(first.mean() - second.mean() > margin)
