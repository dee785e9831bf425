"""All the numbers of a report."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reverie.envs.hosted.atari_scores import human_normalised
from reverie.errors import InputError, nearest
from reverie.experiments.report import statistics
from reverie.experiments.report.groups import Groups
from reverie.experiments.report.runs import SeedRun
from reverie.experiments.report.statistics import Estimate

FEW_SEEDS = 10  # below this, Agarwal et al. find that intervals cover the truth less often than they claim
POINTS = 100
LISTED = 5

Scores = dict[str, list[np.ndarray]]  # for each method, the seeds of each task that all methods share


class Cell(NamedTuple):
    """One method on one task."""

    method: str
    task: str
    seeds: int
    steps: float
    seconds: float
    mean: Estimate
    iqm: Estimate
    median: float
    human: float | None


class Comparison(NamedTuple):
    groups: Groups  # in the order in which they are shown
    cells: list[Cell]
    scale: str  # what the scores across tasks are
    shared_tasks: list[str]
    scores: Scores
    aggregates: dict[str, dict[str, Estimate]]  # by statistic, then by method
    baseline: str
    improvements: dict[str, Estimate]

    @property
    def tasks(self) -> list[str]:
        return sorted({task for tasks in self.groups.values() for task in tasks})

    @property
    def runs(self) -> int:
        """Counting each seed."""
        return sum(len(runs) for tasks in self.groups.values() for runs in tasks.values())

    def baselines(self, task: str) -> dict[str, float]:
        """The mean return of random play and of users' rules, over the runs that played them."""
        played = [run.baselines for tasks in self.groups.values() for run in tasks.get(task, [])]
        names = dict.fromkeys(name for own in played for name in own)
        return {name: float(np.mean([own[name] for own in played if name in own])) for name in names}


def compare(groups: Groups, baseline: str | None, notes: list[str], first: Sequence[str] = ()) -> Comparison:
    """The methods in `first` are shown before the others, which are ranked."""
    ended = {
        method: own
        for method, tasks in groups.items()
        if (own := {task: seeds for task, runs in tasks.items() if (seeds := _ended(runs))})
    }
    if baseline is not None and baseline not in ended:
        raise InputError(
            f"--baseline '{baseline}' has no finished run.{nearest(baseline, ended)} Choose from: {_listed(ended)}."
        )
    shared = sorted(set.intersection(*map(set, ended.values()))) if ended else []  # type: ignore[arg-type]
    scale, scores = _on_one_scale(ended, shared)
    kinds = {"Interquartile mean": statistics.interquartile_mean, "Mean": statistics.mean}
    kinds |= {"Median": statistics.median} if len(shared) > 2 else {}
    aggregates = {name: {own: statistics.estimate(kind, scores[own]) for own in scores} for name, kind in kinds.items()}
    order = sorted(scores, key=lambda own: [-float(kind[own].value) for kind in aggregates.values()])
    baseline = baseline or next(iter(order), "")
    groups = {method: groups[method] for method in (*first, *order, *groups)}
    order = [method for method in groups if method in scores]
    improvements = {
        own: statistics.probability_of_improvement(scores[own], scores[baseline]) for own in order if own != baseline
    }
    cells = [_cell(method, task, runs) for method in groups for task, runs in ended.get(method, {}).items()]
    cells.sort(key=lambda cell: (cell.task, 0 if first else -float(cell.iqm.value)))
    notes += _cautions(groups, cells, shared)
    return Comparison(
        groups, cells, scale, shared, {own: scores[own] for own in order}, aggregates, baseline, improvements
    )


def curve(runs: list[SeedRun], axis: int) -> tuple[np.ndarray, Estimate] | None:
    """The mean return against steps (axis 0), or the median time in which seeds took those steps (1).

    A run that has ended keeps its last value. By the median, as in the table, the one seed that had to compile does
    not hold back the rest.
    """
    ended = _ended(runs)
    curves = [run.curve for run in ended or runs if len(run.curve)]
    if not curves:
        return None
    first, last = max(own[0, 0] for own in curves), (max if ended else min)(own[-1, 0] for own in curves)
    steps = np.linspace(min(first, last), last, POINTS)
    seconds, returns = (np.array([np.interp(steps, own[:, 0], own[:, column]) for own in curves]) for column in (1, 2))
    return np.median(seconds, axis=0) if axis else steps, statistics.mean_curve(returns)


def metric_curve(runs: list[SeedRun], name: str) -> tuple[np.ndarray, Estimate] | None:
    """Its median over seeds and their range, as far as all have logged it."""
    if not (curves := [run.metrics[name] for run in runs if name in run.metrics]):
        return None
    last = min(own[-1, 0] for own in curves)
    steps = np.linspace(min(last, max(own[0, 0] for own in curves)), last, POINTS)
    values = np.array([np.interp(steps, *own.T) for own in curves])
    return steps, Estimate(np.median(values, axis=0), values.min(axis=0), values.max(axis=0))


def _ended(runs: list[SeedRun]) -> list[SeedRun]:
    return [run for run in runs if run.score is not None]


def _scores(runs: list[SeedRun]) -> np.ndarray:
    return np.array([run.score for run in runs], float)


def _on_one_scale(ended: Groups, tasks: list[str]) -> tuple[str, Scores]:
    if not tasks:
        return "", {}
    raw = {method: [_scores(own[task]) for task in tasks] for method, own in ended.items()}
    ids = [next(iter(ended.values()))[task][0].settings["env.id"] for task in tasks]
    if all(human_normalised(env, 0) is not None for env in ids):
        human = np.vectorize(human_normalised)
        return "human-normalised score", {method: list(map(human, ids, own)) for method, own in raw.items()}
    if len(tasks) == 1:
        return "return", raw
    # From the untrained level, or a task on which all runs end alike would have its noise stretched to 0..1.
    pooled = [[run for own in ended.values() for run in own[task]] for task in tasks]
    lows = [min(_scores(runs).min(), np.median([run.first_return for run in runs])) for runs in pooled]
    spans = [_scores(runs).max() - low or 1 for runs, low in zip(pooled, lows, strict=True)]
    return "normalised score", {
        method: [(seeds - low) / span for seeds, low, span in zip(own, lows, spans, strict=True)]
        for method, own in raw.items()
    }


def _cell(method: str, task: str, runs: list[SeedRun]) -> Cell:
    scores = _scores(runs)
    mean, iqm = (statistics.estimate(kind, [scores]) for kind in (statistics.mean, statistics.interquartile_mean))
    steps, seconds = np.median([(run.steps, run.seconds) for run in runs], axis=0)
    human = human_normalised(runs[0].settings["env.id"], float(mean.value))
    return Cell(method, task, len(runs), steps, seconds, mean, iqm, float(np.median(scores)), human)


def _cautions(groups: Groups, cells: list[Cell], shared: list[str]) -> list[str]:
    runs = {
        f"{method} on {task}, seed {run.seed}": run
        for method, tasks in groups.items()
        for task, own in tasks.items()
        for run in own
    }
    notes = []
    if few := [f"{cell.method} on {cell.task} ({cell.seeds})" for cell in cells if cell.seeds < FEW_SEEDS]:
        notes.append(f"Too few seeds: {_listed(few)}. With fewer than {FEW_SEEDS}, the intervals are too narrow.")
    if open_runs := [name for name, run in runs.items() if run.score is None]:
        notes.append(f"No final score yet, so left out of the statistics: {_listed(open_runs)}.")
    if unevaluated := [name for name, run in runs.items() if run.score is not None and not run.is_evaluated]:
        notes.append(f"Not evaluated, so scored by their last training episodes: {_listed(unevaluated)}.")
    if partial := sorted({cell.task for cell in cells} - set(shared)):
        notes.append(f"Not every method has these tasks, so the aggregates leave them out: {_listed(partial)}.")
    counts = {(cell.method, cell.seeds) for cell in cells if cell.task in shared}
    if len(counts) > len({method for method, _ in counts}):
        notes.append("Tasks have different numbers of seeds. Those with more weigh more in the interquartile mean.")
    return notes


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return "; ".join(listed[:LISTED]) + (f"; and {len(listed) - LISTED} more" if len(listed) > LISTED else "")
