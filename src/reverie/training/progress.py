"""What callbacks and callers learn of a run."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from reverie.evaluation.estimates import Estimate
    from reverie.training.verdict import Verdict

Ending = Literal["finished", "solved", "stopped"]


@dataclass(frozen=True)
class Progress:
    """The state of a run. `seeds` maps each seed to its latest metrics; one with no value yet is left out."""

    step: int
    total_steps: int
    seconds: float
    seeds: Mapping[int, Mapping[str, float]]

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean over the seeds that have it."""
        names = dict.fromkeys(name for metrics in self.seeds.values() for name in metrics)
        return {name: statistics.fmean(seed[name] for seed in self.seeds.values() if name in seed) for name in names}

    def __str__(self) -> str:
        metrics = self.metrics
        forms = {"return": ".4g", "eval_return": ".4g", "loss": ".3g", "steps_per_second": ",.0f"}
        shown = "".join(f"  {name} {metrics[name]:{form}}" for name, form in forms.items() if name in metrics)
        return f"step {self.step:,}/{self.total_steps:,}{shown}"


# Returning True stops the run, which is then evaluated and saved as usual.
Callback = Callable[[Progress], object]


@dataclass(frozen=True)
class Run:
    """A run that has ended. `eval_returns` maps each seed to its last policy's mean, if it was evaluated.

    It is "finished" at its last step, "solved" at `train.stop_at_return`, or "stopped" by a callback. `verdicts`
    says of each seed whether it beats random play, and a fit's `estimates` what it would earn.
    """

    folder: Path
    steps: int
    wall_seconds: float
    eval_returns: Mapping[int, float]
    status: Ending
    verdicts: Mapping[int, "Verdict"] = field(default_factory=dict)
    estimates: Mapping[int, "Estimate"] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.folder)
