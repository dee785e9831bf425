"""`reverie.report`: compares runs, and writes the files that are asked for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie.destinations import as_path, check_destination, write_whole
from reverie.errors import InputError, require, warn
from reverie.training.arguments import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from reverie.experiments.report.comparison import Comparison

FIGURES = ("aggregates", "curves-steps", "curves-time", "diagnostics", "profiles", "improvement")
SUFFIXES = ("svg", "pdf")


def report(
    runs: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    figures: PathLike | None = None,
    csv: PathLike | None = None,
    baseline: str | None = None,
    curves: str = "training",
    title: str = "",
    size: tuple[float, float] | None = None,
    order: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    smoothing: float = 0.0,
    replace: bool = False,
) -> dict[str, "Figure"]:
    """Compares runs, or the runs inside folders, and returns Matplotlib figures by name.

    `out` is an HTML file to write, `figures` a folder for SVG and PDF files, and `csv` a file for the scores.
    `size` is in inches. `labels` renames methods, `order` lists those to show first, and `smoothing` is the share of
    a run over which curves are averaged.
    """
    require("A report", "report", "matplotlib", "jinja2")
    from reverie.experiments.report.figures import draw, saved
    from reverie.experiments.report.looks import checked_size
    from reverie.experiments.report.page import page
    from reverie.experiments.report.tables import scores_csv

    out, folder, csv = (None if own is None else as_path(own, "one to write to") for own in (out, figures, csv))
    files = {(name, suffix): folder / f"{name}.{suffix}" for name in FIGURES for suffix in SUFFIXES} if folder else {}
    for path, suffixes in (
        (out, (".html", ".htm")),
        (csv, (".csv",)),
        *((own, (own.suffix,)) for own in files.values()),
    ):
        if path is not None:
            check_destination(path, suffixes, replace)
    size, notes = checked_size(size), list[str]()
    comparison = _compared(_folders(runs), curves, baseline, order, labels or {}, smoothing, notes)
    drawn, table = draw(comparison, curves, size), scores_csv(comparison).encode(errors="replace")
    if out is not None:
        svgs = {name: saved(figure, name, "svg") for name, figure in drawn.items()}
        write_whole(out, page(comparison, title, curves, notes, svgs, table))
    if csv is not None:
        write_whole(csv, table)
    for (name, suffix), path in files.items():
        if name in drawn:
            write_whole(path, saved(drawn[name], name, suffix))
    return dict(drawn)


def _folders(runs: Any) -> list[Path]:
    listed = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str | os.PathLike) else [runs]
    if not all(isinstance(own, str | os.PathLike) for own in listed):
        raise InputError(f"runs = {runs!r:.60} is no list of runs. Give a list of Run objects or folders.")
    return list(map(Path, listed))


def _compared(
    folders: Sequence[Path],
    curves: str,
    baseline: str | None,
    order: Sequence[str],
    labels: Mapping[str, str],
    smoothing: float,
    notes: list[str],
) -> "Comparison":
    """Warns of what the reader should know, and adds it to `notes` for the page."""
    from reverie.experiments.report import looks
    from reverie.experiments.report.comparison import compare
    from reverie.experiments.report.figures import MOST_LINES
    from reverie.experiments.report.groups import grouped
    from reverie.experiments.report.runs import read_runs
    from reverie.training.plots import check_smoothing

    check_smoothing(smoothing)
    if curves not in ("training", "evaluation"):
        raise InputError(f'curves = {curves!r:.60} is unknown. Use "training" or "evaluation".')
    skipped: list[str] = []  # these name folders, so they stay off the page
    runs = [looks.with_smoothing(run, smoothing) for run in read_runs(folders, curves, skipped)]
    if not (groups := grouped(runs, notes, skipped)):
        raise InputError(
            " ".join([*skipped[:5], "There is nothing to report. Give run folders, or folders that hold some."])
        )
    groups = looks.relabelled(groups, labels)
    baseline = baseline if baseline is None or baseline in groups else labels.get(baseline, baseline)
    comparison = compare(groups, baseline, notes, looks.in_order(order, groups, labels))
    if len(groups) > MOST_LINES:
        notes.append(f"Curves show the first {MOST_LINES} of {len(groups)} methods. The tables hold all.")
    for note in (*skipped, *notes):
        warn(note)
    if skipped:
        notes.append(f"{len(skipped):,} folder(s) or repeated seed(s) were skipped. The command named them.")
    if smoothing:
        notes.append(f"Curves are averaged over {smoothing:.0%} of each run.")
    return comparison
