"""One seed's statistics: its episodes, its metrics and its evaluations."""

import collections
import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reverie.agents.metrics import COUNT
from reverie.loops.loop import Rollout, StreamRollout
from reverie.settings.config import RETURN_WINDOW, RunConfig
from reverie.spaces.actions import Actions
from reverie.storage.arrays import Arrays, under, within


class Episode(NamedTuple):
    step: int
    seed: int
    env: int
    total_reward: float
    length: int
    info: tuple[float, ...]


class Evaluation(NamedTuple):
    step: int
    mean_return: float


class SeedStatistics:
    def __init__(self, config: RunConfig, seed: int, actions: Actions, metric_names: tuple[str, ...]) -> None:
        self.seed, self._metric_names, self._info_keys = seed, metric_names, config.log.info_keys
        self.metrics: dict[str, float] = {}
        self.last: Evaluation | None = None
        self.best: Evaluation | None = None
        self.best_actor: Arrays = {}
        self.variants: dict[str, float] = {}  # their means in the last evaluation
        self._variant_names = list(config.variants)
        self.eval_cvar: float | None = None  # of that evaluation
        self.reward_range = (math.inf, -math.inf)  # of single steps
        self._episodes = 0
        self._returns = np.zeros(config.env.num_envs)
        self._lengths = np.zeros(config.env.num_envs, np.int64)
        # A row for each recent episode: its return, its length, and its chosen info values.
        self._recent: collections.deque[tuple[float, ...]] = collections.deque(maxlen=RETURN_WINDOW)
        self._sums, self._updates, self._choices = np.zeros(len(metric_names)), 0, np.zeros(actions.width, np.int64)
        self._lags, self._failures = np.zeros(2), 0  # the lags' sum and number
        self._factors = math.prod(actions.code_shape)

    def enter(self, rollout: Rollout | StreamRollout, step: int) -> list[Episode]:
        """Takes in the rollout that began at `step`; returns the episodes that ended in it."""
        low, high = self.reward_range
        self.reward_range = (float(rollout.rewards.min(initial=low)), float(rollout.rewards.max(initial=high)))
        if isinstance(rollout, StreamRollout):  # streams sum their own rewards
            if rollout.lags is not None:
                self._lags += (rollout.lags, len(rollout.rewards))
                self._failures = rollout.failures
            return self._count(rollout, [Episode(one.step, self.seed, *one[1:]) for one in rollout.episodes])
        rows, envs = rollout.ends.shape
        if not rows:  # a fit
            return self._count(rollout, [])
        # `bincount` adds in order, so a return does not depend on where a run was divided.
        number = np.cumsum(rollout.ends, axis=0) - rollout.ends
        bins = np.vstack([np.zeros(envs, int), number]) * envs + np.arange(envs)
        size = (int(number.max()) + 2) * envs
        returns = np.bincount(bins.ravel(), np.vstack([self._returns, rollout.rewards]).ravel(), size)
        lengths = np.bincount(bins.ravel(), np.vstack([self._lengths, np.ones((rows, envs))]).ravel(), size)
        episodes = []
        for row, env in np.argwhere(rollout.ends).tolist():
            info = () if rollout.infos is None else tuple(rollout.infos[row, env].tolist())
            own = bins[row + 1, env]
            episodes.append(
                Episode(step + (row + 1) * envs, self.seed, env, float(returns[own]), int(lengths[own]), info)
            )
        still_open = rollout.ends.sum(axis=0) * envs + np.arange(envs)
        self._returns, self._lengths = returns[still_open], lengths[still_open].astype(np.int64)
        return self._count(rollout, episodes)

    def _count(self, rollout: Rollout | StreamRollout, episodes: list[Episode]) -> list[Episode]:
        self._sums += rollout.sums.sums
        self._updates += int(rollout.sums.updates)
        self._choices += np.bincount(rollout.actions.ravel(), minlength=len(self._choices))
        self._episodes += len(episodes)
        self._recent.extend((episode.total_reward, episode.length, *episode.info) for episode in episodes)
        return episodes

    def drop_open(self, which: np.ndarray) -> None:
        self._returns[which], self._lengths[which] = 0, 0

    def close_period(self) -> dict[str, float]:
        """The metrics since the last call, which also become part of `metrics`."""
        fresh = {"episodes": float(self._episodes)}
        names = ("return", "length", *(f"info/{key}" for key in self._info_keys))
        for name, column in zip(names, zip(*self._recent, strict=True), strict=False):
            if known := [value for value in column if value == value]:
                fresh[name] = statistics.fmean(known)
        if self._updates:
            sums = dict(zip(self._metric_names, self._sums.tolist(), strict=True))
            counts = {name: sums.get(name + COUNT, self._updates) for name in sums if not name.endswith(COUNT)}
            fresh |= {name: sums[name] / count for name, count in counts.items() if count}
        if self._choices.any():
            shares = self._choices[self._choices > 0] / self._choices.sum()
            fresh["action_entropy"] = abs(
                float((shares * np.log(shares * self._factors)).sum())
            )  # the mean over factors
        if self._lags[1]:
            fresh |= {"policy_lag": float(self._lags[0] / self._lags[1]), "collector_failures": float(self._failures)}
        self._sums[:], self._updates, self._choices[:], self._lags[:] = 0, 0, 0, 0
        self.metrics |= fresh
        return fresh

    def has_reached(self, mean_return: float) -> bool:
        return len(self._recent) == RETURN_WINDOW and statistics.fmean(row[0] for row in self._recent) >= mean_return

    def evaluation_metrics(self) -> dict[str, float]:
        own = {} if self.last is None else {"eval_return": self.last.mean_return}
        own |= {} if self.eval_cvar is None else {"eval_cvar": self.eval_cvar}
        return own | {f"eval_return/{name}": mean for name, mean in self.variants.items()}

    def note_evaluation(
        self, evaluation: Evaluation, actor: Arrays, variants: Mapping[str, float], cvar: float | None
    ) -> None:
        self.last, self.variants, self.eval_cvar = evaluation, dict(variants), cvar
        self.metrics |= self.evaluation_metrics()
        if self.best is None or evaluation.mean_return >= self.best.mean_return:
            self.best, self.best_actor = evaluation, actor

    def snapshot(self) -> Arrays:
        variants = {name: np.array(mean) for name, mean in self.variants.items()}
        return (
            under("best_actor", self.best_actor)
            | under("variants", variants)
            | {
                "episodes": np.array(self._episodes),
                "returns": self._returns,
                "lengths": self._lengths,
                "recent": np.array(self._recent, float),
                "last": np.array(self.last or (), float),
                "reward_range": np.array(self.reward_range),
                "eval_cvar": np.array(() if self.eval_cvar is None else (self.eval_cvar,), float),
                "best": np.array(self.best or (), float),
            }
        )

    def restore(self, arrays: Arrays) -> None:
        self._episodes, self._returns, self._lengths = (
            int(arrays["episodes"]),
            arrays["returns"],
            arrays["lengths"],
        )
        self._recent.extend(tuple(row) for row in arrays["recent"].tolist())
        self.last, self.best = (
            Evaluation(int(pair[0]), float(pair[1])) if len(pair) else None for pair in (arrays["last"], arrays["best"])
        )
        self.eval_cvar = next(map(float, arrays.get("eval_cvar", ())), None)
        low, high = map(float, arrays.get("reward_range", self.reward_range))
        self.reward_range = (low, high)
        self.best_actor = within("best_actor", arrays)
        saved = within("variants", arrays)
        self.variants = {name: float(saved[name]) for name in self._variant_names if name in saved}
        self.metrics |= self.evaluation_metrics()
