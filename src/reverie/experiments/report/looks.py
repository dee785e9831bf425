"""What the caller may choose of a report's figures: the methods' names and order, the size and the smoothing."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from reverie.errors import InputError, nearest
from reverie.experiments.report.groups import Groups
from reverie.experiments.report.runs import SeedRun
from reverie.training.plots import smoothed

INCHES = (1, 100)


def checked_size(size: Any) -> tuple[float, float] | None:
    if size is None:
        return None
    sides = list(size) if isinstance(size, list | tuple) else []
    if len(sides) != 2 or not all(
        isinstance(own, numbers.Real) and INCHES[0] <= float(own) <= INCHES[1] for own in sides
    ):
        raise InputError(f"--size cannot be {size!r:.60}. Give a width and a height in inches, from 1 to 100.")
    return sides[0], sides[1]


def relabelled(groups: Groups, labels: Mapping[str, str]) -> Groups:
    if not isinstance(labels, Mapping):
        raise InputError('--labels is no dict. Give one such as {"dqn": "Baseline"}.')
    for method in labels:
        known(method, groups, {}, "--labels")
    renamed = {str(labels.get(method, method)): tasks for method, tasks in groups.items()}
    if len(renamed) < len(groups):
        raise InputError("--labels would give two methods the same name. Give each its own.")
    return renamed


def in_order(order: Sequence[str], groups: Groups, labels: Mapping[str, str]) -> list[str]:
    return [known(method, groups, labels, "--order") for method in ([order] if isinstance(order, str) else order)]


def known(method: str, groups: Groups, labels: Mapping[str, str], argument: str) -> str:
    """A method's name in `groups`, given by that name or by the one that it had before `labels`."""
    if (name := method if method in groups else str(labels.get(method))) not in groups:
        raise InputError(
            f"{argument} names {method!r:.60}, which is no method here.{nearest(str(method), groups)} "
            f"Choose from: {'; '.join(groups):.500}."
        )
    return name


def with_smoothing(run: SeedRun, share: float) -> SeedRun:
    """Only its curves change, and no score."""
    curve, metrics = run.curve.copy(), {name: points.copy() for name, points in run.metrics.items()}
    for points in (curve, *metrics.values()):
        points[:, -1] = smoothed(points[:, 0], points[:, -1], share)
    return run._replace(curve=curve, metrics=metrics)
