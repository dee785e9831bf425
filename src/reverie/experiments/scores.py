"""A trial's scores, and the rule that prunes it. A cluster's nodes apply it too, and need no Optuna."""

import csv
import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path

from reverie.storage.folder import RunFolder

SCORED = 4  # a score is the mean of this many of the latest evaluations


def scores_in(folder: Path) -> list[float]:
    """The trial's score after each evaluation so far."""
    with RunFolder(folder).evals.open(encoding="utf-8", newline="") as lines:
        steps = itertools.groupby(csv.DictReader(lines), lambda row: row["step"])
        means = [statistics.fmean(float(row["mean_return"]) for row in rows) for _, rows in steps]
    return [statistics.fmean(means[max(0, end - SCORED) : end]) for end in range(1, len(means) + 1)]


def is_below(bars: Mapping[int, float], folder: Path) -> bool:
    """Whether its present score is below the bar for that evaluation."""
    scores = scores_in(folder)
    return len(scores) - 1 in bars and scores[-1] < bars[len(scores) - 1]
