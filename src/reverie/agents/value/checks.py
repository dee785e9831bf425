"""Refuses the combinations of options that have no meaning."""

from reverie.agents.protocol import Blueprint
from reverie.agents.value.distributions import Distribution, Quantiles, Scalar, TwoHot
from reverie.errors import InputError

NEED_DISAGREEMENT = ("ucb", "mcb", "ids")


def check_options(blueprint: Blueprint, distribution: Distribution, has_memory: bool) -> None:
    agent, ensemble = blueprint.agent, blueprint.ensemble
    for key in ("rule", "eval_rule", "bonus") if ensemble.heads == 1 else ():
        if getattr(ensemble, key) in NEED_DISAGREEMENT:
            raise InputError(
                f"ensemble.{key} = {getattr(ensemble, key)} measures how heads disagree, and there is only one. "
                "Raise ensemble.heads."
            )
    if agent.squash and agent.distribution not in ("scalar", "two-hot"):
        raise InputError(
            "agent.squash transforms an expected return. Use --agent.squash false, or --agent.distribution scalar or "
            "two-hot."
        )
    if agent.cvar < 1 and not isinstance(distribution, Quantiles):
        raise InputError("agent.cvar averages the worst quantiles of the return. Use the preset qr-dqn or iqn.")
    if blueprint.net.memory and not has_memory:
        raise InputError("net.memory learns from sequences, and a model from single steps. Use r2d2, or leave it out.")
    if agent.cloning and not (blueprint.is_fit and agent.conservatism):
        raise InputError("agent.cloning imitates a log, by the term of agent.conservatism. Use `reverie fit bc DATA`.")
    replay = blueprint.replay
    if replay.prioritized and replay.first_priority == "actor" and not isinstance(distribution, Scalar | TwoHot):
        raise InputError(
            f"replay.first_priority = actor is a TD error, and {agent.distribution} is prioritized by its loss. "
            "Use seen."
        )
    for subject, (is_used, conflicts) in _conflicts(blueprint, distribution).items():
        for is_set, reason, fix in conflicts if is_used else ():
            if is_set:
                raise InputError(f"{subject} {reason}. Use --{fix}.")


def _conflicts(blueprint: Blueprint, distribution: Distribution) -> dict[str, tuple[bool, list[tuple[bool, str, str]]]]:
    """For each option: whether it is on, and what it cannot go with, why, and what to do."""
    agent, ensemble, replay = blueprint.agent, blueprint.ensemble, blueprint.replay
    backward = [
        (not isinstance(distribution, Scalar), "mixes one number into a value", "agent.distribution scalar"),
        (agent.n_step > 1, "carries rewards back along the whole episode itself", "agent.n_step 1"),
        (replay.prioritized, "replays whole episodes in order", "replay.prioritized false"),
        (agent.munchausen, "takes a maximum, where Munchausen takes a soft value", "agent.munchausen false"),
        (agent.squash, "carries back values that are not transformed", "agent.squash false"),
    ]
    first_errors = (replay.prioritized and replay.first_priority == "actor", "replay.first_priority seen")
    with_factors = [
        (
            agent.munchausen,
            "take a maximum in each factor, where Munchausen takes a soft value",
            "agent.munchausen false",
        ),
        (agent.backward, "have no one value that the backward update could replace", "agent.backward false"),
        (first_errors[0], "get their priorities from the learner", first_errors[1]),
    ]
    with_memory = [
        (
            agent.backward,
            "reads a sequence forwards, and the backward update goes the other way",
            "agent.backward false",
        ),
        (agent.epsilon_hold > 1, "holds no random action", "agent.epsilon_hold 1"),
        (ensemble.heads > 1, "stores one state for each step, not one for each head", "ensemble.heads 1"),
        (ensemble.prior_scale > 0, "stores no state for a prior network", "ensemble.prior_scale 0"),
        (ensemble.mask_probability < 1, "learns from whole sequences", "ensemble.mask_probability 1"),
        (first_errors[0], "has priorities for sequences, not for steps", first_errors[1]),
    ]
    with_traces = [
        (agent.kind in ("dyna", "planner"), "needs consecutive steps, and a model gives single ones"),
        (blueprint.net.memory > 0, "learns from shuffled steps, and net.memory from sequences"),
        (not isinstance(distribution, Scalar | TwoHot), f"mixes expected returns, and {agent.distribution} has more"),
        (agent.n_step > 1, "mixes returns of all lengths, and agent.n_step asks for one"),
        (agent.backward, "carries rewards back, as agent.backward does"),
        (agent.munchausen, "takes a maximum, where Munchausen takes a soft value"),
        (ensemble.bonus != "none", "adds no ensemble.bonus to its returns"),
        (replay.prioritized, "draws rollouts uniformly, not by replay.prioritized"),
    ]
    with_log = [
        (agent.trace_decay is not None, "gives single steps, and λ-returns need rollouts", "agent.trace_decay none"),
        (agent.n_step > 1, "has its own policy's later actions, which longer returns would value", "agent.n_step 1"),
        (agent.backward, "gives single steps, and the backward update needs episodes", "agent.backward false"),
        (replay.prioritized, "is drawn uniformly", "replay.prioritized false"),
        (blueprint.net.memory > 0, "holds no recurrent state", "net.memory 0, or --data.keep 0"),
    ]
    with_cvar = [
        (agent.munchausen, "chooses by the worst returns, and Munchausen by their mean", "agent.munchausen false"),
        (agent.kind == "planner", "needs quantiles, and a search ranks its branches by their means", "agent.cvar 1"),
    ]
    return {
        "The backward update": (
            agent.backward,
            [(*own[:2], f"{own[2]}, or --agent.backward false") for own in backward],
        ),
        "agent.trace_decay": (agent.trace_decay is not None, [(*own, "agent.trace_decay none") for own in with_traces]),
        "A log": (blueprint.has_log, with_log),
        "Factored actions": (blueprint.spaces.actions.factored, with_factors),
        "net.memory": (blueprint.net.memory > 0, with_memory),
        "agent.cvar": (agent.cvar < 1, with_cvar),
    }
