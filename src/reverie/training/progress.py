"""What callbacks and displays learn of a run."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from reverie.wording import readable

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
        digits = {"return": 4, "eval_return": 4, "loss": 3}
        shown = "".join(f"  {name} {readable(metrics[name], own)}" for name, own in digits.items() if name in metrics)
        if (rate := metrics.get("steps_per_second")) is not None:
            shown += f"  steps_per_second {readable(rate, 2)}"
        return f"step {self.step:,}/{self.total_steps:,}{shown}"


# Returning True stops the run, which is then evaluated and saved as usual.
Callback = Callable[[Progress], object]


class TimeLeft:
    """By the pace since the first report, which came after compiling."""

    def __init__(self) -> None:
        self._first: Progress | None = None

    def after(self, now: Progress) -> str:
        """The end of a line of progress."""
        first = self._first = self._first or now
        if not first.step < now.step < now.total_steps:
            return ""
        seconds = (now.total_steps - now.step) * (now.seconds - first.seconds) / (now.step - first.step)
        return f"  {timedelta(seconds=round(seconds))} left"
