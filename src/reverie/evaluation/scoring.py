"""Evaluates the policies of a stored run."""

import contextlib
import os

from reverie.acting.player import build_acting_player
from reverie.config.layers import Layer, replace, stack
from reverie.errors import InputError
from reverie.evaluation.evaluators import Returns, hosted_evaluator
from reverie.evaluation.variants import open_variant
from reverie.settings.config import EvalConfig, RunConfig
from reverie.settings.plan import reopen
from reverie.settings.policy_file import read_policy
from reverie.settings.stored import read_config
from reverie.storage.arrays import filled
from reverie.storage.folder import RunFolder


def score_run(
    run: str | os.PathLike[str],
    episodes: int | str | None,
    seed: int | None,
    which: str,
    env: str | None,
    variant: str | None = None,
) -> dict[int, Returns]:
    """Each seed's returns in Gymnasium's own environment."""
    preset, config = read_config(RunFolder(run))
    count = config.eval.episodes or EvalConfig().episodes
    if episodes is not None:
        count = stack(RunConfig, [Layer("--episodes", {"eval.episodes": episodes})]).eval.episodes
    if count == 0:
        raise InputError("--episodes 0 leaves nothing to evaluate. Give at least 1.")
    policies = {own: read_policy(run, own, which) for own in (config.seeds if seed is None else [seed])}
    plan = reopen(preset, replace(config, {"eval.episodes": count}), env, next(iter(policies.values())).spaces)
    with contextlib.closing(plan.source):
        for policy in policies.values():
            plan.require_spaces(policy.spaces, run)
        player = build_acting_player(plan.config, plan.source.spaces)
        source = plan.source if variant is None else open_variant(plan.config, plan.source, variant)
        evaluate, shapes = hosted_evaluator(plan.config, player, source), player.actor_shapes()
        return {own: evaluate(filled(shapes, policy.arrays), own) for own, policy in policies.items()}
