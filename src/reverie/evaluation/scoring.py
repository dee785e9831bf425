"""Evaluates the policies of a stored run, and baselines on the same episodes."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reverie.acting.player import build_acting_player
from reverie.config.layers import Layer, overridden, read_layers, replace, stack
from reverie.destinations import write_whole
from reverie.errors import InputError, RunError
from reverie.evaluation.baselines import RANDOM, Rule, random_play
from reverie.evaluation.choosing import hosted_evaluator
from reverie.evaluation.evaluators import Returns
from reverie.evaluation.variants import open_variant
from reverie.maths.intervals import Interval, mean_interval
from reverie.settings.config import EvalConfig, RunConfig
from reverie.settings.plan import reopen
from reverie.settings.policy_file import read_policy
from reverie.settings.stored import read_config
from reverie.storage.arrays import filled
from reverie.storage.folder import RunFolder

CHANGEABLE = ("env.kwargs", "env.max_steps", "eval.max_steps")


class Scores(NamedTuple):
    """Returns by seed. Each baseline has played each seed's episodes."""

    policies: dict[int, Returns]
    baselines: dict[str, dict[int, Returns]]

    def mean(self, baseline: str) -> float:
        return float(np.mean(list(self.baselines[baseline].values())))

    def difference(self, baseline: str) -> Interval:
        """The policies' return less the baseline's, episode by episode. It is of these policies, not of new seeds."""
        return mean_interval(
            np.concatenate([own - self.baselines[baseline][seed] for seed, own in self.policies.items()])
        )


def score_run(
    run: str | os.PathLike[str],
    episodes: int | str | None,
    seed: int | None,
    which: str,
    env: str | None,
    variant: str | None = None,
    against: Sequence[str | Callable[..., Any]] = (),
    settings: Mapping[str, Any] | None = None,
) -> Scores:
    """In Gymnasium's own environment. Baselines that played the run's own task are stored, for reports to draw."""
    folder = RunFolder(run)
    preset, stored = read_config(folder)
    config, rules = with_changes(_with_episodes(stored, episodes), settings or {}), _rules(against)
    is_own_task = variant is None and env is None and not settings and config.eval.episodes >= stored.eval.episodes
    if any(rules.values()) and (config.env.subprocess or config.env.asynchronous):
        # A rule reads the observation where it is made.
        config = replace(config, {"env.subprocess": False, "env.asynchronous": False, "env.num_envs": 1})
    policies = {own: read_policy(run, own, which) for own in (config.seeds if seed is None else [seed])}
    plan = reopen(preset, config, env, next(iter(policies.values())).spaces)
    with contextlib.closing(plan.source):
        for policy in policies.values():
            plan.require_spaces(policy.spaces, run)
        player, actions = build_acting_player(plan.config, plan.source.spaces), plan.source.spaces.actions
        source = plan.source if variant is None else open_variant(plan.config, plan.source, variant)
        evaluate, shapes = hosted_evaluator(plan.config, player, source), player.actor_shapes()
        baselines = {}
        for name, rule in rules.items():  # first, so that a faulty rule is found at once
            baseline, numbers = rule.baseline(actions) if rule else random_play(actions), range(config.eval.episodes)
            baselines[name] = {own: evaluate.baseline(baseline, own, numbers).returns for own in policies}
        played = {own: evaluate(filled(shapes, policy.arrays), own).returns for own, policy in policies.items()}
    scores = Scores(played, baselines)
    if baselines and is_own_task:
        means = {name: scores.mean(name) for name in baselines}
        with contextlib.suppress(RunError):  # a folder that is read-only can still be evaluated
            write_whole(folder.baselines, json.dumps(folder.read_baselines() | means, indent=2).encode())
    return scores


def _with_episodes(config: RunConfig, episodes: int | str | None) -> RunConfig:
    count = config.eval.episodes or EvalConfig().episodes
    if episodes is not None:
        count = stack(RunConfig, [Layer("--episodes", {"eval.episodes": episodes})]).eval.episodes
    if count == 0:
        raise InputError("--episodes 0 leaves nothing to evaluate. Give at least 1.")
    return replace(config, {"eval.episodes": count})


def with_changes(config: RunConfig, settings: Mapping[str, Any]) -> RunConfig:
    given = read_layers(RunConfig, [Layer("command line", settings)])
    if fixed := [key for key in given if key not in CHANGEABLE]:
        raise InputError(f"{fixed[0]} belongs to the trained policy. An evaluation can change {', '.join(CHANGEABLE)}.")
    return overridden(config, given)


def _rules(against: Sequence[str | Callable[..., Any]]) -> dict[str, Rule | None]:
    """By name. Random play is no rule."""
    rules: dict[str, Rule | None] = {}
    for given in dict.fromkeys(against):
        rule = None if isinstance(given, str) and given.lower() == RANDOM else Rule(given)
        name = RANDOM if rule is None else rule.name
        while name in rules or (rule and name == RANDOM):
            name += "′"
        rules[name] = rule
    return rules
