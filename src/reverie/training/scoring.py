"""Evaluates the policies of a stored run."""

import contextlib
import os

from reverie.config.layers import Layer, replace, stack
from reverie.errors import InputError
from reverie.training.api import reopen
from reverie.training.arrays import filled
from reverie.training.config import EvalConfig, RunConfig
from reverie.training.evaluation import HostedEvaluator, Returns
from reverie.training.folder import RunFolder
from reverie.training.player import build_player
from reverie.training.policy_file import read_policy
from reverie.training.variants import open_variant


def score_run(
    run: str | os.PathLike[str],
    episodes: int | str | None,
    seed: int | None,
    which: str,
    env: str | None,
    variant: str | None = None,
) -> dict[int, Returns]:
    """Each seed's returns in Gymnasium's own environment."""
    preset, config = RunFolder(run).read_config()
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
        player = build_player(plan.config, plan.source.spaces)
        source = plan.source if variant is None else open_variant(plan.config, plan.source, variant)
        evaluate, shapes = HostedEvaluator(plan.config, player, source), player.actor_shapes()
        return {own: evaluate(filled(shapes, policy.arrays), own) for own, policy in policies.items()}
