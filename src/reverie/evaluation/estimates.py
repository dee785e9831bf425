"""What a policy would earn, from a log alone: fitted Q evaluation, where the log covers what the policy does."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.acting.player import Player, build_player
from reverie.agents.protocol import Mode
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.losses import log_policy
from reverie.compiler.options import jit
from reverie.config.fields import Schedule
from reverie.config.layers import replace
from reverie.data.episodes import MIN_EPISODES, LoggedEpisodes
from reverie.data.order import Rows
from reverie.loops.logged import LoggedLoop
from reverie.maths.intervals import Interval, mean_interval, student_quantile
from reverie.replay.logs import windows_at
from reverie.settings.config import RunConfig
from reverie.spaces.data import Log, Observation

HEADS = 5  # each learns from its own half of the steps, so they differ as estimates from other logs would
CLONING_UPDATES, UPDATES = 6_000, 40_000
RATE = 3e-3
TEMPERATURES = (1.0, 1.5, 2.5, 4.0, 8.0, 32.0)
RARE = 0.02  # an action is not covered if the log's policy takes it less often, and far less often than chance would
MOST_UNCOVERED = 0.05
MOST_RADIUS = 0.25  # of an interval, as a share of the estimate or of the deviation of the log's returns
MOST_ROWS, BLOCK_ROWS = 500_000, 256


@dataclass(frozen=True)
class Estimate:
    """Discounted returns from the starts of the episodes that were set aside. Without a `policy`, `reason` says why."""

    gamma: float
    policy: Interval | None = None
    cloning: Interval | None = None
    logged: Interval | None = None
    agreement: float | None = None  # the share of their steps at which the policy does as the log did
    uncovered: float | None = None  # and at which it does what the log hardly ever does there
    reason: str = ""
    horizon: int | None = None  # the steps that all three count, where episodes are cut short

    def __str__(self) -> str:
        if self.logged is None:
            return f"none. {self.reason}"
        steps = f" over the first {self.horizon:,} steps" if self.horizon else ""
        return "\n  ".join(
            [
                f"returns discounted by {self.gamma:g}{steps}, on {self.logged.samples:,} episodes that were set aside",
                f"this policy: {self.policy or f'no estimate. {self.reason}'}",
                f"cloning: {self.cloning}",
                f"the log itself: {self.logged}",
                f"The policy does as the log did at {self.agreement:.0%} of steps, and leaves what the log covers at "
                f"{self.uncovered:.1%}.",
            ]
        )

    def to_json(self) -> dict[str, Any]:
        return {name: own._asdict() if isinstance(own, Interval) else own for name, own in vars(self).items()}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Estimate":
        intervals: dict[str, Any] = {name: Interval(**own) for name, own in stored.items() if isinstance(own, dict)}
        return Estimate(**{**stored, **intervals})


class Estimator:
    """It fits a clone of the log's policy once, and an ensemble of values for each policy that it is given."""

    def __init__(self, config: RunConfig, player: Player, episodes: LoggedEpisodes) -> None:
        self._config, self._player, self._whole = config, player, episodes

    def __call__(self, actor: Any) -> Estimate:
        gamma = self._config.agent.gamma
        if not self._whole.is_ordered:
            return Estimate(gamma, reason="The rows are in no order, so it is not known where episodes start.")
        if not self._config.data.holdout:
            return Estimate(gamma, reason="data.holdout is 0.")
        if self._whole.is_held_out.sum() < 2:
            return Estimate(gamma, reason=f"It needs {MIN_EPISODES} episodes or more, of which some are set aside.")
        episodes, chosen = self._episodes, self._choices(self._player, actor)
        rows = episodes.rows_of(episodes.is_held_out)[0]
        counted = episodes._replace(length=np.minimum(episodes.length, self._limit or episodes.length))
        is_whole = episodes.is_held_out & (episodes.is_terminated | (episodes.length >= (self._limit or 0)))
        logged = mean_interval(counted.returns(is_whole if is_whole.any() else episodes.is_held_out, gamma))
        agreement = float((chosen[rows] == self._taken(rows)).all(axis=1).mean())
        uncovered = float((chosen[rows] & self._is_rare(rows)).any(axis=1).mean())
        estimate = functools.partial(
            Estimate,
            gamma,
            cloning=self._cloning,
            logged=logged,
            agreement=agreement,
            uncovered=uncovered,
            horizon=self._limit,
        )
        if uncovered > MOST_UNCOVERED:
            fix = "Log more varied actions, or raise agent.conservatism"
            return estimate(reason=f"It too often does what the log hardly ever did. {fix}.")
        value, spread = self._value(chosen, UPDATES), counted.returns(episodes.length > 0, gamma).std()
        if not value.radius <= MOST_RADIUS * max(abs(value.mean), spread):
            return estimate(
                reason="The log is too thin where this policy goes, so its values do not settle. Log more episodes."
            )
        return estimate(policy=value)

    @functools.cached_property
    def _episodes(self) -> LoggedEpisodes:
        """Of a large log, a part."""
        whole = self._whole
        share = MOST_ROWS / len(whole.log.reward)
        if share >= 1:
            return whole
        rank = np.random.default_rng(0).random(len(whole.first))
        limit = max(share, np.sort(rank[whole.is_held_out])[:MIN_EPISODES][-1])
        return whole.part(rank <= limit)

    @functools.cached_property
    def _clone(self) -> tuple[Player, Any]:
        changes = {"agent.cloning": True, "agent.conservatism": 1.0}
        player, actors = self._trained(CLONING_UPDATES, changes, self._episodes.log)
        return player, actors[-1]

    @functools.cached_property
    def _cloning(self) -> Interval:
        return self._value(self._choices(*self._clone), UPDATES // 4)  # its states are the log's own, and settle sooner

    @functools.cached_property
    def _limit(self) -> int | None:
        """Where episodes are cut short soon enough to matter, the steps that most of those reach.

        Values would otherwise go on past the cut, where the log's own returns stop.
        """
        length = self._episodes.length
        cut = length[~self._episodes.is_terminated]
        if len(cut) < 0.1 * len(length) and (cut == length.max()).sum() < 2:
            return None
        limit = int(np.quantile(cut, 0.25, method="higher") if len(cut) >= 0.1 * len(length) else length.max())
        return limit if self._config.agent.gamma**limit > 0.01 else None

    def _trained(self, updates: int, changes: Mapping[str, Any], log: Log) -> tuple[Player, list[Any]]:
        """The run's own torso, with nothing else of its agent; and its actor halfway and at the end."""
        own = self._config
        settings = {
            **{"agent.gamma": own.agent.gamma, "agent.rewards": "magnify", "agent.target_rate": 0.2},
            **{
                "net.noisy": False,
                "net.dueling": False,
                "net.layer_norm": True,
                "agent.epsilon": Schedule.constant(0.0),
            },
            **{"train.steps": updates, "train.every": 1, "train.batch_size": min(own.train.batch_size, 64)},
            "optimiser.learning_rate": Schedule(((0, RATE), (updates, 0.0))),
        }
        config = replace(RunConfig(own.env, own.atari, net=own.net, data=own.data), {**settings, **changes})
        loop, actors = LoggedLoop(config, build_player(config, self._player.spaces), log), []
        loop.start(None)
        for step in (0, updates // 2):
            loop.advance(step, updates // 2 // config.cycle)
            actors += loop.actors()
        return loop.player, actors

    def _value(self, chosen: Bool[np.ndarray, "rows actions"], updates: int) -> Interval:
        """With only the policy's action allowed, Q-learning evaluates that policy."""
        episodes, log, gamma = self._episodes, self._episodes.log, self._config.agent.gamma
        limit = self._limit or len(log.reward) + 1
        log = log._replace(ending=np.where(log.frames.age == limit - 1, np.int8(-1), log.ending))
        is_step = log.is_step & (log.frames.age < limit)
        seen, unseen = (
            rows[is_step[rows]] for rows, _ in map(episodes.rows_of, (~episodes.is_held_out, episodes.is_held_out))
        )
        changes = {"ensemble.heads": HEADS, "ensemble.mask_probability": 0.5, "net.elapsed_steps": bool(self._limit)}
        player, (halfway, actor) = self._trained(
            updates, changes, log._replace(steps=seen, frames=log.frames._replace(mask=chosen))
        )

        def values(
            actor: Any, rows: Rows, actions: Bool[np.ndarray, "rows actions"]
        ) -> Float[np.ndarray, "rows heads"]:
            each = self._at(rows, cast(ValueAgent, player.agent).in_units, actor).astype(float)
            average = each.mean(axis=2, keepdims=True)  # to which each factor's choice adds
            return average[..., 0] + np.where(actions[:, None], each - average, 0).sum(axis=2)  # type: ignore[no-any-return]

        starts = episodes.first[episodes.is_held_out]
        early, late = (values(own, starts, chosen[starts]) for own in (halfway, actor))
        of_starts, of_heads = mean_interval(late.mean(axis=1)), late.mean(axis=0).std(ddof=1)
        # The policy has picked the lucky rows of its own part of the log, and values fitted there believe in that luck.
        # Its steps in the other part show by how much, at each step of an episode.
        matches = (chosen[unseen] & self._taken(unseen)).sum(axis=1)
        rows = unseen[matches >= np.quantile(matches, 0.75 if player.agent.factored else 1)]
        later = (rows + 1) % len(log.reward)
        targets = log.reward[rows] + gamma * (log.ending[rows] == 0) * values(actor, later, chosen[later]).mean(axis=1)
        error = mean_interval(targets - values(actor, rows, self._taken(rows)).mean(axis=1))
        steps = (gamma ** log.frames.age[unseen].astype(float)).sum() / len(starts)
        # Where the log is thin, values settle slowly, and how far they still moved tells how far they may be off.
        radii = (
            of_starts.radius,
            student_quantile(0.975, HEADS - 1) * of_heads,
            late.mean() - early.mean(),
            steps * error.radius,
        )
        mean, radius = of_starts.mean + steps * error.mean, math.hypot(*radii)
        return Interval(mean, mean - radius, mean + radius, len(starts))

    def _taken(self, rows: Rows) -> Bool[np.ndarray, "rows actions"]:
        return np.asarray(cast(ValueAgent, self._player.agent).is_taken(self._episodes.log.action[rows]))

    def _choices(self, player: Player, actor: Any) -> Bool[np.ndarray, "rows actions"]:
        agent = cast(ValueAgent, player.agent)

        def chosen(actor: Any, seen: Observation) -> Array:
            carry = agent.init_carry(len(seen.age))
            return agent.is_taken(agent.act(actor, carry, seen, jax.random.key(0), jnp.int32(0), Mode.GREEDY).action)

        return self._at(np.arange(len(self._episodes.log.reward)), chosen, actor)

    def _is_rare(self, rows: Rows) -> Bool[np.ndarray, "rows actions"]:
        agent, actor, actions = cast(ValueAgent, self._clone[0].agent), self._clone[1], self._player.spaces.actions

        def logits(actor: Any, seen: Observation) -> Float[Array, "batch actions"]:
            return log_policy(
                actor.online.values(agent.distribution, agent.inputs(actor, seen), None)[:, 0], seen.mask, agent.factors
            )

        # A clone is too sure of itself, so it gets the temperature that best predicts these unseen rows.
        logs, taken = self._at(rows, logits, actor), self._taken(rows)
        tempered = (np.asarray(log_policy(logs / own, None, agent.factors)) for own in TEMPERATURES)
        chances = np.exp(max(tempered, key=lambda own: own[taken].mean()))
        return chances < min(RARE, 0.25 / (max(actions.sizes) if actions.factored else actions.count))  # type: ignore[no-any-return]

    def _at(self, rows: Rows, read: Callable[[Any, Observation], Array], actor: Any) -> np.ndarray:
        def of_blocks(actor: Any, log: Log, blocks: Array) -> Array:
            return jax.lax.map(lambda own: read(actor, windows_at(log, own, self._player.stacking).observation), blocks)  # type: ignore[no-any-return]

        blocks = np.resize(rows.astype(np.int32), (-(-len(rows) // BLOCK_ROWS), BLOCK_ROWS))
        results = np.asarray(jit(of_blocks)(actor, self._episodes.log, blocks))
        return results.reshape(-1, *results.shape[2:])[: len(rows)]
