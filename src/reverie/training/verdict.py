"""Whether a run's last policy is better than random play; and if not, what its own numbers point to."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.evaluation.evaluators import Episodes, Evaluator, Returns
from reverie.maths.intervals import Interval, is_above, mean_interval
from reverie.settings.config import RunConfig
from reverie.training.statistics import SeedStatistics
from reverie.wording import for_caller

BUDGET = 0.03  # of the steps that a seed has played, in training and in evaluation
FIRST_EPISODES, MOST_EPISODES = 8, 1024
SURE = 0.999  # the confidence at which no more episodes are played; far above 95%, since each look is another chance
FEW_UPDATES = 5_000
FAR_BELOW = 0.25  # of the way from the best evaluation down to random play


@dataclass(frozen=True)
class Verdict:
    """Mean returns, with their 95% intervals. `learned` is None if there were too few episodes to tell."""

    learned: bool | None
    score: Interval | None
    random: Interval | None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        word = {True: "better than random", False: "no better than random", None: "too few episodes to tell"}
        sides = (("It scores", self.score), ("random play", self.random))
        figures = "; ".join(
            f"{name} {own} over {own.samples:,} episode{'s' * (own.samples > 1)}" for name, own in sides if own
        )
        return "\n  ".join(
            [word[self.learned] + (f". {figures}" if figures else "") + ".", *map(for_caller, self.notes)]
        )

    def to_json(self) -> dict[str, Any]:
        score, random = (own and own._asdict() for own in (self.score, self.random))
        return {"learned": self.learned, "score": score, "random": random, "notes": list(self.notes)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Verdict":
        score, random = (stored[key] and Interval(**stored[key]) for key in ("score", "random"))
        return Verdict(stored["learned"], score, random, tuple(stored["notes"]))


class History(NamedTuple):
    """A seed's training."""

    config: RunConfig
    statistics: SeedStatistics
    steps: int
    episodes: Float[np.ndarray, "episodes 3"]  # the step at which each ended, its return and its length

    def between(self, first: float, last: float) -> Float[np.ndarray, "episodes 3"]:
        """Those that ended between these shares of the run."""
        return self.episodes[(self.episodes[:, 0] > first * self.steps) & (self.episodes[:, 0] <= last * self.steps)]

    @property
    def warm_up_returns(self) -> Returns:
        """Random play that costs nothing."""
        is_random = self.config.agent.random_warmup and self.config.agent.kind in ("value", "dyna")
        # Of many environments only the shortest episodes end so soon.
        is_fair = self.config.env.num_envs == 1 and (self.config.env.streams or 1) == 1
        early = self.episodes[self.episodes[:, 0] <= self.config.warmup * (is_random and is_fair)]
        is_cut = self.config.eval.episodes and (early[:, 2] > (self.config.eval.max_steps or np.inf)).any()
        return early[: 0 if is_cut else None, 1]  # whole episodes say nothing of those that evaluation cuts short


def judged_by_play(history: History, evaluator: Evaluator, actor: Any, played: Episodes) -> Verdict:
    """Plays the episodes of `played` at random. While that settles nothing, both sides play more."""
    seed, config = history.statistics.seed, history.config
    budget = BUDGET * (history.steps + played.steps * math.ceil(history.steps / config.eval.period))
    own, random, wanted = played.returns, np.zeros(0), FIRST_EPISODES
    warm_up = history.warm_up_returns
    while budget > 0 and wanted <= MOST_EPISODES and not _is_settled(own, random, warm_up):
        more = evaluator.at_random(seed, range(len(random), wanted), budget)
        random, budget = np.append(random, more.returns), budget - more.steps
        if len(random) > len(own):
            more = evaluator.more(actor, seed, range(len(own), len(random)), budget)
            own, budget = np.append(own, more.returns), budget - more.steps
        if min(len(own), len(random)) < wanted:
            break
        wanted *= 2
    pooled = np.append(random, warm_up)
    learned = _is_better(own, pooled, 0.99) or _paired(own, random, 0.95)
    notes = [*_of_sameness(played), *_of_best(history, played.returns, pooled)]
    return _verdict(history, learned, own, pooled, notes)


def judged_by_training(history: History) -> Verdict:
    """For a run that evaluates nothing."""
    returns, random = history.episodes[:, 1], history.warm_up_returns
    if len(random) < 3:
        random = returns[: min(max(len(returns) // 20, FIRST_EPISODES), len(returns) // 2)]
    late = returns[max(len(random), len(returns) - max(len(returns) // 5, FIRST_EPISODES)) :]
    notes = ["These are the last and the first training episodes, with their exploration. Nothing was evaluated."]
    return _verdict(history, _is_better(late, random, 0.95), late, random, notes)


def _verdict(history: History, learned: bool, own: Returns, random: Returns, notes: list[str]) -> Verdict:
    score, baseline = (mean_interval(returns) if len(returns) else None for returns in (own, random))
    if learned:
        return Verdict(True, score, baseline, tuple(notes))
    # So few episodes can show that a policy is ahead, but not that it is level.
    if score is None or baseline is None or (min(score.samples, baseline.samples) < 3 and score.mean > baseline.mean):
        env = " --env ENV" * (not history.config.env.id)
        return Verdict(None, score, baseline, (*notes, f"`reverie eval DIR{env} --against random` plays more of them."))
    causes = [cause for find in _CAUSES if (cause := find(history, own, random))]
    return Verdict(False, score, baseline, (*(causes or [_NO_CAUSE]), *notes))


def _paired(first: Returns, second: Returns, confidence: float) -> bool:
    count = min(len(first), len(second))
    return count > 2 and mean_interval(first[:count] - second[:count], confidence).is_positive


def _is_better(own: Returns, random: Returns, confidence: float) -> bool:
    if not (len(own) and len(random)):
        return False
    # Random returns may be few and far apart, which blurs their mean but not their order.
    is_apart = own.min() > random.max() and math.comb(len(own) + len(random), len(own)) * (1 - confidence) > 2
    return bool(is_apart) or is_above(own, random, confidence)


def _is_settled(own: Returns, random: Returns, warm_up: Returns) -> bool:
    return _is_better(own, np.append(random, warm_up), SURE) or _paired(own, random, SURE) or _paired(random, own, SURE)


def _of_sameness(played: Episodes) -> Iterator[str]:
    if len(played.returns) > 1 and played.are_alike:
        yield (
            f"All {len(played.returns):,} evaluation episodes were the same one, so the score says nothing of other "
            "starts. If they should vary, draw them from self.np_random in reset()."
        )


def _of_best(history: History, last: Returns, random: Returns) -> Iterator[str]:
    best, interval = history.statistics.best, mean_interval(last, SURE)
    if best is None or not len(random):
        return
    gap, noise = best.mean_return - interval.mean, (interval.high or interval.mean) - interval.mean
    if gap > noise and gap > FAR_BELOW * (best.mean_return - random.mean()) > 0:
        yield (
            f"The last policy is far below the best, which scored {best.mean_return:.5g} at step {best.step:,}. "
            "Use that one, with --which best."
        )


def _few_updates(history: History, own: Returns, random: Returns) -> str | None:
    train = history.config.train
    if (
        history.config.data.fitted
        or (updates := max(history.steps - history.config.warmup, 0) // train.every * train.updates) >= FEW_UPDATES
    ):
        return None
    return f"The run made only {updates:,} updates. Start again with more --steps."


def _no_reward(history: History, own: Returns, random: Returns) -> str | None:
    (low, high), returns = history.statistics.reward_range, history.episodes[:, 1]
    advice = "Try more --steps or the preset bootstrapped, or reward progress towards the goal."
    if low == high and len(np.unique(returns)) < 2:
        return f"A reward was never seen: every step paid {low:.5g}, and no episode did better than another. {advice}"
    better = int((returns > np.median(returns)).sum()) if len(returns) else 0
    if 0 < better < 0.02 * len(returns):
        return f"A reward was seldom seen: in {better:,} of {len(returns):,} episodes. {advice}"
    return None


def _still_rising(history: History, own: Returns, random: Returns) -> str | None:
    if not is_above(history.between(0.75, 1)[:, 1], history.between(0.5, 0.75)[:, 1]):
        return None
    return f"The training return is still rising. Start again with --steps {4 * history.steps}."


def _diverging(history: History, own: Returns, random: Returns) -> str | None:
    agent, value = history.config.agent, history.statistics.metrics.get("mean_q", 0)
    largest = max(map(abs, history.statistics.reward_range))
    if agent.rewards in ("clip", "sign") or not abs(value) * (1 - agent.gamma) > 2 * largest > 0:
        return None
    return (
        f"The values are diverging: their mean is {value:.4g}, and no return can pass "
        f"±{largest / (1 - agent.gamma):.4g}. Try a lower --optimiser.learning_rate, or --net.layer_norm."
    )


def _hidden_state(history: History, own: Returns, random: Returns) -> str | None:
    late, error = history.between(0.75, 1), history.statistics.metrics.get("td_error")
    if len(late) < 2 or history.config.net.memory or _no_reward(history, own, random):
        return None
    time_left = "--net.elapsed_steps, " * bool(np.ptp(late[:, 2]) == 0 and late[0, 2] > 1)
    advice = f"Try {time_left}--env.frame_stack 4 or the preset r2d2."
    if is_above(late[:, 1], own) and is_above(late[:, 1], random):
        return (
            f"With exploration it scores {late[:, 1].mean():.5g}. Without, it may be stuck in a loop, so the state "
            f"looks hidden. {advice}"
        )
    # What one step's reward deviates by, if an episode has one reward; or else if it has one at every step.
    is_sparse = np.ptp(late[:, 1]) <= np.ptp(history.statistics.reward_range)
    spread = late[:, 1].std() / late[:, 2].mean() ** (1 if is_sparse else 0.5)
    if error is not None and error > 0.5 * spread > 0:
        return (
            f"The values do not predict the rewards (their error is {error:.3g} a step). Unless the rewards are "
            f"mostly chance, the state looks hidden. {advice}"
        )
    return None


_CAUSES: tuple[Callable[[History, Returns, Returns], str | None], ...] = (
    *(_no_reward, _diverging, _still_rising, _few_updates, _hidden_state),
)
_NO_CAUSE = "Its numbers point to no cause. Try `reverie check ENV`, more --steps, or the preset auto."
