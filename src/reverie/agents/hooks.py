"""Checks that an agent will train with the loss term and the optimiser that the settings name."""

from typing import TypeVar

import jax

from reverie.agents.kinds import OPTIMISERS
from reverie.agents.optimiser import Optimiser
from reverie.agents.protocol import Agent, Blueprint
from reverie.agents.value.loss_term import LossTerm
from reverie.errors import InputError

Part = TypeVar("Part")


def check_hooks(agent: Agent, blueprint: Blueprint) -> None:
    name = type(agent).__name__
    if blueprint.agent.loss_term and not _parts(agent, LossTerm):
        raise InputError(
            f"agent.loss_term adds to the value agent's loss, and {name} has a loss of its own. Add the term there."
        )
    if blueprint.optimiser.kind not in OPTIMISERS:
        rules = [own.optax_rule for own in _parts(agent, Optimiser) if own.optax_rule]
        if not rules:
            raise InputError(
                f"optimiser.kind is for the built-in agents, and {name} makes its own updates. Use Optax there."
            )
        rules[0].check()


def _parts(agent: Agent, kind: type[Part]) -> list[Part]:
    return [own for own in jax.tree.leaves(agent, lambda node: isinstance(node, kind)) if isinstance(own, kind)]
