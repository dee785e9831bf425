"""The result of evaluating a run's policies, as numbers, as a table and in words."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.envs.hosted.atari_scores import human_normalised, human_note
from reverie.evaluation.evaluators import Returns, mean_of_worst
from reverie.maths.intervals import Interval, mean_interval
from reverie.wording import readable


@dataclass(frozen=True, repr=False)
class Scores:
    """`returns` maps each seed to its policy's returns. `baselines` has the same for each that played its episodes."""

    returns: dict[int, Returns]
    baselines: dict[str, dict[int, Returns]]
    _env_id: str
    _cvar: float

    @property
    def mean_return(self) -> float:
        return _mean(self.returns)

    @property
    def episodes(self) -> dict[str, np.ndarray]:
        """A row for each episode of the policies and of each baseline, as columns that `pandas.DataFrame` takes."""
        rows = [
            (player, seed, number, float(total))
            for player, seeds in (("policy", self.returns), *self.baselines.items())
            for seed, returns in seeds.items()
            for number, total in enumerate(returns)
        ]
        return dict(zip(("player", "seed", "episode", "return"), map(np.array, zip(*rows, strict=True)), strict=True))

    def difference(self, baseline: str) -> Interval:
        """The policies' return less the baseline's, episode by episode. It is of these policies, not of new seeds."""
        played = self.baselines[baseline]
        return mean_interval(np.concatenate([own - played[seed] for seed, own in self.returns.items()]))

    def to_json(self) -> dict[str, Any]:
        seeds = [self._of_seed(seed, returns) for seed, returns in self.returns.items()]
        median = statistics.median(entry["mean_return"] for entry in seeds)
        overall: dict[str, Any] = {"mean_return": self.mean_return, "median_return": median}
        if (normalised := human_normalised(self._env_id, self.mean_return)) is not None:
            overall["human_normalised"] = normalised
        for name, played in self.baselines.items():
            overall.setdefault("against", {})[name] = {
                "mean_return": _mean(played),
                "difference": self.difference(name)._asdict(),
                "returns": {seed: returns.tolist() for seed, returns in played.items()},
            }
        return overall | {"episodes": len(seeds[0]["returns"]), "seeds": seeds}

    def __repr__(self) -> str:
        shown, lines = self.to_json(), []
        for entry in shown["seeds"]:
            mean, deviation = entry["mean_return"], readable(entry["std_return"], 3)
            tail = f"; {readable(entry['cvar'], 5)} in the worst {100 * self._cvar:g}%" if "cvar" in entry else ""
            lines.append(
                f"Seed {entry['seed']}: mean return {readable(mean, 5)} ± {deviation} over {shown['episodes']} "
                f"episodes{tail}{human_note(self._env_id, mean)}"
            )
        if len(self.returns) > 1:
            lines.append(
                f"Over seeds: mean {readable(self.mean_return, 5)}, median {readable(shown['median_return'], 5)}"
            )
        for name, played in self.baselines.items():
            difference = self.difference(name)
            is_behind = difference.high is not None and difference.high < 0
            word = "is ahead" if difference.is_positive else "is behind" if is_behind else "cannot be told from it"
            lines.append(
                f"Against {name}: mean return {readable(_mean(played), 5)}; paired difference {difference}. "
                f"The policy {word}."
            )
        return "\n".join(lines)

    def _of_seed(self, seed: int, returns: Returns) -> dict[str, Any]:
        entry = {"seed": seed, "mean_return": float(returns.mean()), "std_return": float(returns.std())}
        cvar = {"cvar": mean_of_worst(returns, self._cvar)} if self._cvar < 1 else {}
        return entry | {"returns": returns.tolist()} | cvar


def _mean(by_seed: dict[int, Returns]) -> float:
    return float(np.mean(list(by_seed.values())))
