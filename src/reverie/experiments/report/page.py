"""Writes the report: one HTML file, and on request its figures and its table."""

import base64
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from reverie.destinations import check_destination, write_whole
from reverie.errors import InputError, warn
from reverie.experiments.report import figures, statistics
from reverie.experiments.report.comparison import compare
from reverie.experiments.report.groups import grouped
from reverie.experiments.report.runs import read_runs
from reverie.experiments.report.tables import scores_csv, settings_tables

FIGURES = ("aggregates", "curves-steps", "curves-time", "diagnostics", "profiles", "improvement")
SUFFIXES = ("svg", "pdf")


def write_report(
    folders: Sequence[Path],
    out: Path,
    figure_folder: Path | None = None,
    csv: Path | None = None,
    baseline: str | None = None,
    curves: str = "training",
    title: str = "",
    replace: bool = False,
) -> int:
    """Returns the number of runs, counting each seed."""
    check_destination(out, (".html", ".htm"), replace)
    if csv is not None:
        check_destination(csv, (".csv",), replace)
    for name in FIGURES if figure_folder else ():
        for suffix in SUFFIXES:
            check_destination(Path(figure_folder or "") / f"{name}.{suffix}", (f".{suffix}",), replace)
    notes: list[str] = []
    skipped: list[str] = []  # these name folders, so they stay off the page
    groups = grouped(read_runs(folders, curves, skipped), notes, skipped)
    if not groups:
        raise InputError(
            " ".join([*skipped[:5], "There is nothing to report. Give run folders, or folders that hold some."])
        )
    comparison = compare(groups, baseline, notes)
    if len(groups) > figures.MOST_LINES:
        notes.append(f"Curves show the best {figures.MOST_LINES} of {len(groups)} methods. The tables hold all.")
    for note in (*skipped, *notes):
        warn(note)
    if skipped:
        notes.append(f"{len(skipped):,} folder(s) or repeated seed(s) were skipped. The command named them.")

    drawings, table = figures.draw(comparison, curves, SUFFIXES if figure_folder else ("svg",)), scores_csv(comparison)
    count = sum(len(runs) for tasks in groups.values() for runs in tasks.values())
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = _number
    page = environment.from_string((resources.files(__package__) / "page.html").read_text(encoding="utf-8")).render(
        title=title or "Comparison of runs",
        comparison=comparison,
        count=count,
        notes=notes,
        curves=curves,
        resamples=statistics.RESAMPLES,
        settings=list(settings_tables(comparison)),
        svgs={name: "<svg" + drawing.files["svg"].decode().partition("<svg")[2] for name, drawing in drawings.items()},
        csv=base64.b64encode(table.encode(errors="replace")).decode(),
    )
    write_whole(out, page.encode(errors="replace"))
    if csv is not None:
        write_whole(csv, table.encode(errors="replace"))
    for name, drawing in drawings.items() if figure_folder else ():
        for suffix, content in drawing.files.items():
            write_whole(Path(figure_folder or "") / f"{name}.{suffix}", content)
    return count


def _number(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")
