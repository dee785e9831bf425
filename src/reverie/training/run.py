"""A run as its caller sees it: how it ended, its tables and its curve."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from reverie.errors import InputError, describe, require
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder
from reverie.training.progress import Ending
from reverie.training.tables import EPISODE_COLUMNS, EVAL_COLUMNS, Columns, read_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from reverie.evaluation.estimates import Estimate
    from reverie.training.verdict import Verdict

ENDINGS = ("finished", "solved", "stopped")


@dataclass(frozen=True)
class Run:
    """`eval_returns` maps each seed to its last policy's mean, if it was evaluated.

    A run is "finished" at its last step, "solved" at `train.stop_at_return`, or "stopped" by a callback. `verdicts`
    says of each seed whether it beats random play, and a fit's `estimates` what it would earn.
    """

    folder: Path
    steps: int
    wall_seconds: float
    eval_returns: Mapping[int, float]
    status: Ending | Literal["running", "interrupted", "failed"]
    verdicts: Mapping[int, "Verdict"] = field(default_factory=dict, repr=False)
    estimates: Mapping[int, "Estimate"] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """The run as it was last saved, also one that has not ended."""
        from reverie.evaluation.estimates import Estimate  # JAX is slow to import
        from reverie.training.verdict import Verdict

        own = RunFolder(folder)
        read_config(own)
        try:
            summary = own.read_summary()

            def by_seed(key: str) -> dict[int, Any]:
                return {entry["seed"]: entry[key] for entry in summary["seeds"] if entry.get(key) is not None}

            verdicts = {seed: Verdict.from_json(stored) for seed, stored in by_seed("verdict").items()}
            estimates = {seed: Estimate.from_json(stored) for seed, stored in by_seed("estimate").items()}
            steps, seconds, status = (summary[key] for key in ("steps", "wall_seconds", "status"))
            return cls(own.path, steps, seconds, by_seed("eval_return"), status, verdicts, estimates)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"is damaged ({describe(error)})" if own.summary.exists() else "is missing"
            raise InputError(f"{own.summary} {cause}. `reverie resume` writes it.") from None

    @property
    def episodes(self) -> dict[str, np.ndarray]:
        """The training episodes, as columns that `pandas.DataFrame` takes."""
        folder = RunFolder(self.folder)
        infos = [(key, float) for key in read_config(folder)[1].log.info_keys]
        return self._table(folder.episodes, [*EPISODE_COLUMNS.items(), *infos])

    @property
    def evaluations(self) -> dict[str, np.ndarray]:
        """The evaluations, in the same form."""
        return self._table(RunFolder(self.folder).evals, [*EVAL_COLUMNS.items()])

    def plot(self, smoothing: float = 0.05) -> "Figure":
        """Each seed's returns against steps. Training returns are averaged over that share of the run."""
        require("Run.plot", "report", "matplotlib")
        from reverie.training.plots import learning_curves

        return learning_curves(self.episodes, self.evaluations, smoothing)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _table(self, path: Path, columns: Columns) -> dict[str, np.ndarray]:
        if not path.is_file():
            raise InputError(f"{path} is missing. Give the run's whole folder.")
        # Later rows are newer than the checkpoint, and a resume drops them.
        rows = sorted((row for row in read_rows(path, columns) if row[1] <= self.steps), key=lambda row: row[1])
        table: dict[str, np.ndarray] = {}
        for place, (name, kind) in enumerate(columns):
            table[f"info/{name}" if name in table else name] = np.array([row[place] for row in rows], kind)
        return table
