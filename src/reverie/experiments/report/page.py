"""A comparison as one HTML page that works offline."""

import base64
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from reverie.experiments.report import statistics
from reverie.experiments.report.comparison import Comparison
from reverie.experiments.report.tables import settings_tables


def page(
    comparison: Comparison, title: str, curves: str, notes: Sequence[str], svgs: Mapping[str, bytes], table: bytes
) -> bytes:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = _number
    text = environment.from_string((resources.files(__package__) / "page.html").read_text(encoding="utf-8")).render(
        title=title or "Comparison of runs",
        comparison=comparison,
        count=comparison.runs,
        notes=notes,
        curves=curves,
        resamples=statistics.RESAMPLES,
        settings=list(settings_tables(comparison)),
        svgs={name: "<svg" + svg.decode().partition("<svg")[2] for name, svg in svgs.items()},
        csv=base64.b64encode(table).decode(),
    )
    return text.encode(errors="replace")


def _number(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")
