"""Refuses the settings that mean nothing to Muesli."""

from reverie.agents.protocol import Blueprint
from reverie.errors import InputError


def check_options(blueprint: Blueprint) -> None:
    agent, net, config = blueprint.agent, blueprint.net, blueprint.muesli
    of_the_value_agent = {
        "agent.backward": agent.backward,
        "agent.cvar": agent.cvar < 1,
        "agent.distribution": agent.distribution != "scalar",
        "agent.double": agent.double,
        "agent.munchausen": agent.munchausen,
        "agent.n_step": agent.n_step > 1,
        "ensemble.heads": blueprint.ensemble.heads > 1,
        "ensemble.prior_scale": blueprint.ensemble.prior_scale > 0,
        "net.dueling": net.dueling,
        "net.memory": net.memory > 0,
        "net.noisy": net.noisy,
        "replay.prioritized": blueprint.replay.prioritized,
    }
    for key, is_set in of_the_value_agent.items():
        if is_set:
            raise InputError(f"{key} is an option of the value agent, and Muesli has no use for it. Leave it out.")
    if agent.loss_term:
        raise InputError(
            "agent.loss_term is a function of the action values being trained, and Muesli trains a policy and a model "
            "instead. Use a value preset, Dyna or a planner."
        )
    if agent.atoms % 2 == 0:
        raise InputError(f"Muesli's atoms are the integers −S..S, so agent.atoms must be odd. Use {agent.atoms + 1}.")
    if agent.target_rate is None:
        raise InputError("Muesli acts with a running average of its weights. Set agent.target_rate, such as 0.05.")
    if config.uniform_mix + config.behaviour_mix > 1:
        raise InputError(
            "muesli.uniform_mix and muesli.behaviour_mix are shares of one policy. Keep their sum within 1."
        )
