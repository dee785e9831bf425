"""One run's learning curves, and the look that all of reverie's figures share."""

import io
import numbers
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib import figure
from matplotlib.ticker import EngFormatter

from reverie.errors import InputError

WIDTH = 7.0  # inches
MOST_NAMED_SEEDS = 7
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "font.size": 8,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a name is a dollar
    "text.usetex": False,
}


class Figure(figure.Figure):
    """A notebook shows it, though it is none of pyplot's."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()


def check_smoothing(share: Any) -> None:
    if not (isinstance(share, numbers.Real) and 0 <= float(share) <= 1):
        raise InputError(f"--smoothing is the share of a run to average over, not {share!r:.60}. Give 0 to 1.")


def smoothed(
    steps: Float[np.ndarray, " points"], values: Float[np.ndarray, " points"], share: float
) -> Float[np.ndarray, " points"]:
    """The mean of the values whose steps lie in a window around each, which is that share of the run wide."""
    if not (share and len(steps)):
        return values
    reach, sums = share * steps[-1] / 2, np.append(0, np.cumsum(values))
    first, end = np.searchsorted(steps, steps - reach), np.searchsorted(steps, steps + reach, "right")
    return (sums[end] - sums[first]) / (end - first)  # type: ignore[no-any-return]


def learning_curves(
    episodes: Mapping[str, np.ndarray], evaluations: Mapping[str, np.ndarray], smoothing: float
) -> Figure:
    check_smoothing(smoothing)
    seeds = np.union1d(episodes["seed"], evaluations["seed"])
    if not len(seeds):
        raise InputError("This run has neither episodes nor evaluations to plot. A fit has them only with --env.")
    with matplotlib.rc_context(STYLE):
        drawn = Figure((WIDTH, 3), layout="constrained")
        panel = drawn.add_subplot(xlabel="steps", ylabel="return")
        for index, seed in enumerate(seeds):
            colour, played, evaluated = (
                COLOURS[index % len(COLOURS)],
                episodes["seed"] == seed,
                evaluations["seed"] == seed,
            )
            steps, name = episodes["step"][played], f"seed {seed}" if 1 < len(seeds) <= MOST_NAMED_SEEDS else None
            panel.plot(steps, smoothed(steps, episodes["return"][played], smoothing), color=colour, lw=1.2, label=name)
            panel.plot(evaluations["step"][evaluated], evaluations["mean_return"][evaluated], "o", color=colour, ms=4)
        for table, style, name in ((episodes, "-", "training"), (evaluations, "o", "evaluation")):
            if len(table["seed"]):
                panel.plot([], [], style, color="#555555", ms=4, label=name)
        panel.set_xlim(left=0)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        drawn.legend(loc="outside right upper")
    return drawn
