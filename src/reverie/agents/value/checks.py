"""Refuses the combinations of options that have no meaning."""

from reverie.agents.protocol import Blueprint
from reverie.agents.value.distributions import Distribution, Scalar, TwoHot
from reverie.errors import InputError

NEED_DISAGREEMENT = ("ucb", "mcb", "ids")


def check_options(blueprint: Blueprint, distribution: Distribution) -> None:
    agent, ensemble = blueprint.agent, blueprint.ensemble
    for key in ("rule", "eval_rule", "bonus") if ensemble.heads == 1 else ():
        if getattr(ensemble, key) in NEED_DISAGREEMENT:
            raise InputError(
                f"ensemble.{key} = {getattr(ensemble, key)} measures how heads disagree, and there is only one. "
                "Raise ensemble.heads."
            )
    if agent.squash and not isinstance(distribution, TwoHot):
        raise InputError("agent.squash spaces the atoms of two-hot values. Add --agent.distribution two-hot.")
    replay = blueprint.replay
    if replay.prioritized and replay.first_priority == "actor" and not isinstance(distribution, Scalar | TwoHot):
        raise InputError(
            f"replay.first_priority = actor is a TD error, and {agent.distribution} is prioritized by its loss. "
            "Use seen."
        )
    conflicts = (
        (not isinstance(distribution, Scalar), "mixes one number into a value", "agent.distribution scalar"),
        (agent.n_step > 1, "carries rewards back along the whole episode itself", "agent.n_step 1"),
        (blueprint.replay.prioritized, "replays whole episodes in order", "replay.prioritized false"),
        (agent.munchausen, "takes a maximum, where Munchausen takes a soft value", "agent.munchausen false"),
    )
    for is_set, reason, fix in conflicts if agent.backward else ():
        if is_set:
            raise InputError(f"The backward update {reason}. Use --{fix}, or --agent.backward false.")
