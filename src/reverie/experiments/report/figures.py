"""Draws a comparison, at the width of a paper's page."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from reverie.experiments.report import statistics
from reverie.experiments.report.comparison import Comparison, curve, metric_curve
from reverie.experiments.report.runs import DIAGNOSTICS
from reverie.experiments.report.statistics import Estimate
from reverie.training.plots import COLOURS, STYLE, WIDTH, Figure

MOST_LINES, MOST_ROWS = 2 * len(COLOURS), 40  # beyond the colours, lines are dashed


def draw(comparison: Comparison, curves: str, size: tuple[float, float] | None) -> dict[str, Figure]:
    with matplotlib.rc_context(STYLE):
        figures = dict(_figures(comparison, f"{curves} return"))
    for figure in figures.values() if size else ():
        figure.set_size_inches(size)  # type: ignore[arg-type]
    return figures


def _figures(comparison: Comparison, quantity: str) -> Iterator[tuple[str, Figure]]:
    styles = {
        method: {"color": COLOURS[index % len(COLOURS)], "linestyle": "-" if index < len(COLOURS) else "--"}
        for index, method in enumerate(comparison.groups)
    }
    lines = dict(list(styles.items())[:MOST_LINES])
    if comparison.scores:
        yield "aggregates", _intervals(comparison.aggregates, list(comparison.scores), styles, comparison.scale)
    yield "curves-steps", _curves(comparison, lines, 0, "steps", quantity)
    yield "curves-time", _curves(comparison, lines, 1, "seconds", quantity)
    if any(run.metrics for tasks in comparison.groups.values() for runs in tasks.values() for run in runs):
        yield "diagnostics", _diagnostics(comparison, lines)
    if comparison.scores:
        yield "profiles", _profiles(comparison, lines)
    if comparison.improvements:
        label = f"probability of beating {_wrapped(comparison.baseline, 60)}"
        figure = _intervals({"": comparison.improvements}, list(comparison.improvements), styles, label)
        figure.axes[0].axvline(0.5, color="#555555", linewidth=0.8, linestyle=":")
        figure.axes[0].set_xlim(-0.01, 1.01)
        yield "improvement", figure


def _intervals(
    columns: Mapping[str, Mapping[str, Estimate]], methods: list[str], styles: Mapping[str, Any], label: str
) -> Figure:
    names = [_wrapped(method, 44) for method in methods[:MOST_ROWS]]
    row_height = 0.12 + 0.12 * max(name.count("\n") + 1 for name in names)
    figure = Figure((WIDTH, 0.8 + row_height * len(names)), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, (title, estimates) in zip(panels, columns.items(), strict=True):
        for row, method in enumerate(methods[:MOST_ROWS]):
            value, low, high = estimates[method]
            panel.barh(row, high - low, 0.6, low, color=styles[method]["color"], alpha=0.7, linewidth=0)
            panel.vlines(value, row - 0.36, row + 0.36, color="black", linewidth=1.2)
        panel.use_sticky_edges = False
        panel.set(title=title, xlabel=label, ylim=(len(names) - 0.4, -0.6))
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(axis="y", length=0)
        panel.xaxis.set_major_locator(MaxNLocator(5))
        panel.yaxis.grid(False)
        panel.spines["left"].set_visible(False)
    return figure


def _curves(comparison: Comparison, styles: Mapping[str, Any], axis: int, unit: str, quantity: str) -> Figure:
    tasks = comparison.tasks
    columns = 2 if len(tasks) == 4 else min(len(tasks), 3 if len(tasks) <= 9 else 4)
    rows = math.ceil(len(tasks) / columns)
    figure = _with_legend(styles, rows * (2.9, 2.3, 1.9, 1.5)[columns - 1])
    for index, task in enumerate(tasks):
        panel = figure.add_subplot(rows, columns, index + 1)
        for number, (method, style) in enumerate(styles.items()):
            if drawn := curve(comparison.groups[method].get(task, []), axis):
                _band(panel, *drawn, style, f"curve-{unit}-{index}-{number}")
        for name, level in comparison.baselines(task).items() if panel.has_data() else ():
            panel.axhline(level, color="#555555", linewidth=0.8, linestyle=":")
            label, place = _wrapped(name, 30), panel.get_yaxis_transform()
            panel.text(1, level, label, transform=place, ha="right", va="bottom", color="#555555")
        panel.set(title=_wrapped(task, 90 // columns), xlim=(0, None))
        if not panel.has_data():
            panel.text(0.5, 0.5, "no episodes", ha="center", transform=panel.transAxes)
            panel.set_axis_off()
        panel.set(xlabel=unit if index >= len(tasks) - columns else "", ylabel="" if index % columns else quantity)
        panel.xaxis.set_major_locator(MaxNLocator(8 if columns == 1 else 4, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if axis == 0:
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _diagnostics(comparison: Comparison, styles: Mapping[str, Any]) -> Figure:
    tasks = comparison.tasks[:MOST_ROWS]
    figure = _with_legend(styles, 1.7 * len(tasks))
    rows = figure.subplots(len(tasks), len(DIAGNOSTICS), squeeze=False)
    for index, (task, panels) in enumerate(zip(tasks, rows, strict=True)):
        for panel, (name, label) in zip(panels, DIAGNOSTICS.items(), strict=True):
            for number, (method, style) in enumerate(styles.items()):
                if drawn := metric_curve(comparison.groups[method].get(task, []), name):
                    _band(panel, *drawn, style, f"{name}-{index}-{number}")
            panel.set(ylabel=label, xlabel="steps" if task == tasks[-1] else "", xlim=(0, None))
            panel.xaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep=""))
        panels[1].set_title(_wrapped(task, 60))
    return figure


def _profiles(comparison: Comparison, styles: Mapping[str, Any]) -> Figure:
    styles = {method: style for method, style in styles.items() if method in comparison.scores}
    figure, every = (
        _with_legend(styles, 2.6),
        np.concatenate([np.concatenate(own) for own in comparison.scores.values()]),
    )
    margin, panel = 0.02 * (np.ptp(every) or 1), figure.add_subplot()
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 200)
    for number, (method, style) in enumerate(styles.items()):
        profile = statistics.performance_profile(comparison.scores[method], thresholds)
        _band(panel, thresholds, profile, style, f"profile-{number}")
    panel.set(xlabel=f"{comparison.scale}, τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02))
    return figure


def _with_legend(styles: Mapping[str, Any], height: float) -> Figure:
    names = [_wrapped(method, 100) for method in styles]
    columns = max(1, min(len(names), 5, 105 // (8 + max(map(len, names)))))
    rows = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    figure = Figure((WIDTH, height + 0.15 + 0.18 * rows), layout="constrained")
    handles = [Line2D([], [], linewidth=2, **style) for style in styles.values()]
    legend = figure.legend(handles, ["name"] * len(names), loc="outside upper center", ncols=columns)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # afterwards, because a legend drops a name that starts with an underscore
    return figure


def _band(panel: Any, x: np.ndarray, estimate: Estimate, style: Mapping[str, Any], name: str) -> None:
    panel.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.16, linewidth=0)
    panel.plot(x, estimate.value, linewidth=1.3, gid=name, marker="o" if x[0] == x[-1] else "", **style)


def _wrapped(name: str, width: int) -> str:
    return textwrap.fill(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", name), width, max_lines=4, placeholder=" …")


def saved(figure: Figure, name: str, suffix: str) -> bytes:
    file, undated = (
        io.BytesIO(),
        {"Date": None, "Format": None, "Type": None} if suffix == "svg" else {"CreationDate": None},
    )
    # With a fixed salt, the same runs give the same file.
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": name}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=suffix, metadata={"Creator": None, **undated})
    return file.getvalue()
