"""What a policy would earn, from a log alone: fitted Q evaluation, where the log covers what the policy does."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reverie.acting.player import Player, build_player
from reverie.agents.protocol import Mode
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.losses import log_policy
from reverie.compiler.options import jit
from reverie.config.fields import Schedule
from reverie.config.layers import replace
from reverie.data.episodes import MIN_EPISODES, LoggedEpisodes
from reverie.loops.logged import LoggedLoop
from reverie.maths.intervals import Interval, mean_interval, student_quantile
from reverie.replay.logs import windows_at
from reverie.settings.config import RunConfig
from reverie.spaces.data import Log, Observation

HEADS = 5  # each learns from its own half of the steps, so they differ as estimates from other logs would
CLONING_UPDATES, UPDATES = 6_000, 40_000
RATE = 3e-3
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

    def __str__(self) -> str:
        if self.logged is None:
            return f"none. {self.reason}"
        return "\n  ".join(
            [
                f"returns discounted by {self.gamma:g}, on {self.logged.samples:,} episodes that were set aside",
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
        if self._whole.is_held_out.sum() < 2:
            reason = f"It needs {MIN_EPISODES} episodes or more, and a data.holdout that sets some aside."
            return Estimate(gamma, reason=reason)
        episodes, chosen = self._episodes, self._choices(self._player, actor)
        rows = episodes.rows_of(episodes.is_held_out)[0]
        logged = mean_interval(episodes.returns(episodes.is_held_out, gamma))
        agreement = float((chosen[rows] == self._taken(rows)).all(axis=1).mean())
        uncovered = float((chosen[rows] & self._is_rare(rows)).any(axis=1).mean())
        estimate = functools.partial(
            Estimate, gamma, cloning=self._cloning, logged=logged, agreement=agreement, uncovered=uncovered
        )
        if uncovered > MOST_UNCOVERED:
            fix = "Log more varied actions, or raise agent.conservatism"
            return estimate(reason=f"It too often does what the log hardly ever did. {fix}.")
        value, spread = self._value(chosen, UPDATES), episodes.returns(episodes.length > 0, gamma).std()
        if not (value.high or 0) - value.mean <= MOST_RADIUS * max(abs(value.mean), spread):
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
        """The time limit, if several episodes stop at it and it is near enough to matter."""
        length, is_cut = self._episodes.length, ~self._episodes.is_terminated
        longest = int(length.max())
        return (
            longest if (is_cut & (length == longest)).sum() > 1 and self._config.agent.gamma**longest > 0.01 else None
        )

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
        episodes, log = self._episodes, self._episodes.log
        if self._limit is not None:  # returns stop there, as the log's own do
            log = log._replace(ending=np.where(log.frames.age == self._limit - 1, np.int8(-1), log.ending))
        rows, starts = episodes.rows_of(~episodes.is_held_out)[0], episodes.first[episodes.is_held_out]
        log = log._replace(steps=rows[log.is_step[rows]], frames=log.frames._replace(mask=chosen))
        changes = {"ensemble.heads": HEADS, "ensemble.mask_probability": 0.5, "net.elapsed_steps": bool(self._limit)}
        player, actors = self._trained(updates, changes, log)
        read = cast(ValueAgent, player.agent).in_units
        each = np.array([self._at(starts, read, actor) for actor in actors], float)
        average = each.mean(axis=-1, keepdims=True)  # to which each factor's choice adds
        halfway, values = average[..., 0] + np.where(chosen[starts, None], each - average, 0).sum(axis=-1)
        mean, low, _, count = mean_interval(values.mean(axis=1))
        of_heads = student_quantile(0.975, HEADS - 1) * values.mean(axis=0).std(ddof=1)
        # Where the log is thin, values settle slowly, and how far they still moved tells how far they may be off.
        radius = math.hypot(mean - (low or 0), of_heads, mean - halfway.mean())
        return Interval(mean, mean - radius, mean + radius, count)

    def _taken(self, rows: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, "rows actions"]:
        return np.asarray(cast(ValueAgent, self._player.agent).is_taken(self._episodes.log.action[rows]))

    def _choices(self, player: Player, actor: Any) -> Bool[np.ndarray, "rows actions"]:
        agent = cast(ValueAgent, player.agent)

        def chosen(actor: Any, seen: Observation) -> Array:
            carry = agent.init_carry(len(seen.age))
            return agent.is_taken(agent.act(actor, carry, seen, jax.random.key(0), jnp.int32(0), Mode.GREEDY).action)

        return self._at(np.arange(len(self._episodes.log.reward)), chosen, actor)

    def _is_rare(self, rows: Int[np.ndarray, " rows"]) -> Bool[np.ndarray, "rows actions"]:
        agent, actor, actions = cast(ValueAgent, self._clone[0].agent), self._clone[1], self._player.spaces.actions

        def chances(actor: Any, seen: Observation) -> Float[Array, "batch actions"]:
            logits = actor.online.values(agent.distribution, agent.inputs(actor, seen), None)[:, 0]
            return jnp.exp(log_policy(logits, seen.mask, agent.factors))

        return self._at(rows, chances, actor) < min(
            RARE, 0.25 / (max(actions.sizes) if actions.factored else actions.count)
        )

    def _at(self, rows: Int[np.ndarray, " rows"], read: Callable[[Any, Observation], Array], actor: Any) -> np.ndarray:
        def of_blocks(actor: Any, log: Log, blocks: Array) -> Array:
            return jax.lax.map(lambda own: read(actor, windows_at(log, own, self._player.stacking).observation), blocks)  # type: ignore[no-any-return]

        blocks = np.resize(rows.astype(np.int32), (-(-len(rows) // BLOCK_ROWS), BLOCK_ROWS))
        results = np.asarray(jit(of_blocks)(actor, self._episodes.log, blocks))
        return results.reshape(-1, *results.shape[2:])[: len(rows)]
