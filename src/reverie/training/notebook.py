"""A bar and a learning curve that a notebook redraws in place. It is plain SVG, so it needs no plotting library."""

import html
import time
from typing import Any

import numpy as np

from reverie.training.progress import Progress
from reverie.wording import readable

REDRAW_SECONDS = 0.5
WIDTH, HEIGHT, MARGIN = 560, 150, 70  # pixels
MOST_POINTS = 300


class LiveCurve:
    def __init__(self) -> None:
        self._returns: dict[int, float] = {}  # by step
        self._evaluations: dict[int, float] = {}
        self._latest: tuple[Progress, str] | None = None
        self._drawn_at = -REDRAW_SECONDS
        self._handle: Any = None

    def add(self, now: Progress, line: str) -> None:
        for points, name in ((self._returns, "return"), (self._evaluations, "eval_return")):
            # A metric keeps its value until it is measured again.
            if (value := now.metrics.get(name)) is not None and value != next(reversed(points.values()), None):
                points[now.step] = value
        self._latest = now, line
        if time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        if self._latest is None:
            return
        from IPython.display import display

        (now, line), self._drawn_at = self._latest, time.monotonic()
        bar = f'<progress value="{now.step}" max="{now.total_steps}"></progress>'
        page = f'<div style="white-space: pre-wrap">{bar} {html.escape(line)}</div>{self._svg(now)}'
        if self._handle is None:
            self._handle = display({"text/html": page, "text/plain": line}, raw=True, display_id=True)
        else:
            self._handle.update({"text/html": page, "text/plain": line}, raw=True)

    def _svg(self, now: Progress) -> str:
        if not (values := [*self._returns.values(), *self._evaluations.values()]):
            return ""
        low, high, top, bottom = min(values), max(values), 10, HEIGHT - 22

        def place(step: int, value: float) -> tuple[float, float]:
            height = np.interp(value, (low, high), (bottom, top))
            return round(MARGIN + (WIDTH - MARGIN - 5) * step / now.total_steps, 1), round(float(height), 1)

        returns = list(self._returns.items())
        returns = returns[:: 1 + len(returns) // MOST_POINTS] + [(now.step, value) for _, value in returns[-1:]]
        line = " ".join("{},{}".format(*place(*point)) for point in returns)
        dots = "".join('<circle cx="{}" cy="{}" r="3"/>'.format(*place(*own)) for own in self._evaluations.items())
        return (
            f'<svg width="{WIDTH}" height="{HEIGHT}" font-size="11" fill="currentColor" text-anchor="end">'
            f'<path d="M{MARGIN} {top}V{bottom}H{WIDTH - 5}" fill="none" stroke="#888"/>'
            f'<polyline points="{line}" fill="none" stroke="#0072b2" stroke-width="1.5"/><g fill="#d55e00">{dots}</g>'
            f'<text x="{MARGIN - 6}" y="{top + 4}">{readable(high)}</text>'
            f'<text x="{MARGIN - 6}" y="{bottom}">{readable(low)}</text>'
            f'<text x="{WIDTH - 5}" y="{HEIGHT - 6}">training return (line) and evaluations (dots), '
            f"over {now.total_steps:,} steps</text></svg>"
        )
