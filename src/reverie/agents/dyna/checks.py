"""Chooses the model, and refuses the settings that mean nothing with it."""

from reverie.agents.config import DynaConfig
from reverie.agents.dyna.frames import FrameCodec
from reverie.agents.protocol import Blueprint
from reverie.errors import InputError
from reverie.nets.extractors import PER_CELL, extractor_name

MAX_OUTPUTS = 20_000


def check_options(blueprint: Blueprint) -> None:
    support = blueprint.dyna.reward_support
    if support and (len(support) != 2 or support[0] >= support[1]):
        raise InputError(f"dyna.reward_support = {list(support)} is not a range. Give the lowest, then the highest.")
    if blueprint.agent.backward:
        raise InputError("A model learns from single steps, not from whole episodes. Use --agent.backward false.")
    if blueprint.agent.loss_term and blueprint.dyna.value_every == 0:
        raise InputError(
            "agent.loss_term adds to the values' loss, and dyna.value_every = 0 never trains them. Raise it."
        )
    if blueprint.dyna.model == "exact" and blueprint.dyna.value_every == 0:
        raise InputError("With dyna.model = exact and dyna.value_every = 0 nothing is learned. Change one of them.")


def model_name(blueprint: Blueprint, codec: FrameCodec) -> str:
    name, net, grid = blueprint.dyna.model, blueprint.net, codec.grid
    if name == "exact":
        return name
    if codec.size > MAX_OUTPUTS:
        raise InputError(
            f"Dyna predicts whole observations, and this one takes {codec.size:,} numbers; the limit is "
            f"{MAX_OUTPUTS:,}. Use a smaller observation, or an agent with a latent model: cp or muesli."
        )
    has_cells = net.torso == "set" and grid is not None and extractor_name(net.extractor, grid) in PER_CELL
    shares_objects = has_cells and blueprint.ensemble.shared_torso
    if name == "auto":
        return "dense" if grid is None else "set" if shares_objects else "convolution"
    if name != "dense" and grid is None:
        raise InputError(f"dyna.model = {name} needs an observation that is one grid. Use dense.")
    if name == "set" and not shares_objects:
        raise InputError(
            "dyna.model = set shares each cell's position with the value network. "
            "Use one net.torso = set, with an extractor that has no strides."
        )
    return name


def check_planner(blueprint: Blueprint) -> None:
    if blueprint.net.torso != "set" or blueprint.dyna.model not in ("auto", "set"):
        raise InputError("A planner predicts the objects of the set torso. Use --net.torso set --dyna.model set.")
    if blueprint.ensemble.heads > 1 or blueprint.ensemble.prior_scale:
        raise InputError("A search ranks branches by one value each. Leave the [ensemble] settings out.")
    for key in ("capacity", "categories", "sample"):
        if getattr(blueprint.dyna, key) != getattr(DynaConfig(), key):
            raise InputError(f"dyna.{key} is about imagined steps, and a planner has none. Leave it out.")
