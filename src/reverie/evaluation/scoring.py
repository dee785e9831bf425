"""Evaluates the policies of a stored run, and baselines on the same episodes."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from reverie.acting.player import build_acting_player
from reverie.config.layers import Layer, overridden, read_layers, replace, stack
from reverie.destinations import write_whole
from reverie.envs.names.resolving import Factory
from reverie.errors import InputError, RunError
from reverie.evaluation.baselines import RANDOM, Rule, random_play
from reverie.evaluation.choosing import hosted_evaluator
from reverie.evaluation.scores import Scores
from reverie.evaluation.variants import open_variant
from reverie.settings.config import EvalConfig, RunConfig
from reverie.settings.factories import factory_name, held_env
from reverie.settings.plan import reopen
from reverie.settings.policy_file import read_policy
from reverie.settings.stored import read_config
from reverie.storage.arrays import filled
from reverie.storage.folder import RunFolder
from reverie.wording import on_command_line

CHANGEABLE = ("env.kwargs", "env.max_steps", "eval.max_steps")


Rules = str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | Mapping[str, str | Callable[..., Any]]


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int | str | None = None,
    seed: int | None = None,
    which: str = "last",
    env: str | Factory | None = None,
    variant: str | None = None,
    against: Rules = (),
    overrides: Mapping[str, Any] | None = None,
) -> Scores:
    """Plays a run's policies, in Gymnasium's own environment.

    `against` is "random" or a function of the observation, or a list or a dict of those, to play the same episodes.
    Those that played the run's own task are stored, for reports to draw. `overrides` may change `env.kwargs`.
    """
    folder = RunFolder(run)
    preset, stored = read_config(folder)
    config, rules = with_changes(_with_episodes(stored, episodes), overrides or {}), _rules(against)
    is_own_env = env is None or (callable(env) and factory_name(env) == folder.read_summary().get("factory"))
    is_own_task = is_own_env and variant is None and not overrides and config.eval.episodes >= stored.eval.episodes
    if any(rules.values()) and config.env.subprocess and not config.env.asynchronous:
        config = replace(config, {"env.subprocess": False, "env.num_envs": 1})  # where a rule can read the observation
    policies = {own: read_policy(run, own, which) for own in (config.seeds if seed is None else [seed])}
    plan = reopen(preset, config, held_env(folder) if env is None else env, next(iter(policies.values())).spaces)
    with contextlib.closing(plan.source):
        for policy in policies.values():
            plan.require_spaces(policy.spaces, run)
        player, actions = build_acting_player(plan.config, plan.source.spaces), plan.source.spaces.actions
        source = plan.source if variant is None else open_variant(plan.config, plan.source, variant)
        source.serves_rules = any(rules.values())
        play, shapes = hosted_evaluator(plan.config, player, source), player.actor_shapes()
        baselines = {}
        for name, rule in rules.items():  # first, so that a faulty rule is found at once
            baseline, numbers = rule.baseline(actions) if rule else random_play(actions), range(config.eval.episodes)
            baselines[name] = {own: play.baseline(baseline, own, numbers).returns for own in policies}
        played = {own: play(filled(shapes, policy.arrays), own).returns for own, policy in policies.items()}
    if baselines and is_own_task:
        means = {name: float(np.mean(list(own.values()))) for name, own in baselines.items()}
        with contextlib.suppress(RunError):  # a folder that is read-only can still be evaluated
            write_whole(folder.baselines, json.dumps(folder.read_baselines() | means, indent=2).encode())
    return Scores(played, baselines, plan.source.resolved.id, config.agent.cvar)


def _with_episodes(config: RunConfig, episodes: int | str | None) -> RunConfig:
    count = config.eval.episodes or EvalConfig().episodes
    if episodes is not None:
        count = stack(RunConfig, [Layer("--episodes", {"eval.episodes": episodes})]).eval.episodes
    if count == 0:
        raise InputError("--episodes 0 leaves nothing to evaluate. Give at least 1.")
    return replace(config, {"eval.episodes": count})


def with_changes(config: RunConfig, settings: Mapping[str, Any]) -> RunConfig:
    if not isinstance(settings, Mapping):
        raise InputError('overrides is no dict. Give one such as {"env.kwargs": {"size": 20}}.')
    given = read_layers(RunConfig, [Layer("command line" if on_command_line() else "overrides", settings)])
    if fixed := [key for key in given if key not in CHANGEABLE]:
        raise InputError(f"{fixed[0]} belongs to the trained policy. An evaluation can change {', '.join(CHANGEABLE)}.")
    return overridden(config, given)


def _rules(against: Rules) -> dict[str, Rule | None]:
    """By name. Random play is no rule."""
    listed: Any = against if isinstance(against, Mapping | list | tuple) else [against]
    if isinstance(listed, Mapping):
        named = list(listed.items())
    else:
        named = [(None, own) for place, own in enumerate(listed) if own not in listed[:place]]
    rules: dict[str, Rule | None] = {}
    for label, given in named:
        rule = None if isinstance(given, str) and given.lower() == RANDOM else Rule(given)
        name = RANDOM if rule is None else rule.name if label is None else str(label)
        while name in rules or (rule and name == RANDOM):
            name += "′"
        rules[name] = rule
    return rules
