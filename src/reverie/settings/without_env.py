"""The config of a run that has spaces but no environment, because the user's own loop or a log gives the steps."""

import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from gymnasium import Space

from reverie.config import values
from reverie.config.layers import Layer, Values, overridden, read_layers, replace, stack, value_of
from reverie.config.needs import ENVIRONMENT
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.masks import observed_mask_path, with_mask
from reverie.errors import InputError
from reverie.presets import load_preset
from reverie.settings.config import RunConfig
from reverie.settings.policy_file import SavedPolicy
from reverie.settings.settling import (
    about_logs,
    family_of,
    read_first_policy,
    reading_of,
    require_structure,
    settled,
    suited_to,
    traits_of,
    within_reach,
)
from reverie.settings.unused import keys_needing
from reverie.spaces.actions import Actions
from reverie.spaces.describe import Seen, assumed_seen, describe_spaces, fits
from reverie.spaces.observations import Spaces
from reverie.spaces.structure import with_structure

_FIXED: Values = {"env.id": "", "env.search_path": "", "env.native": False, "train.threads": 1}
# In a run's config.toml these tell how that run went about its environment. None changes what a step means.
_OF_THAT_RUN = (
    *("env.kwargs", "env.num_envs", "env.subprocess", "env.asynchronous", "env.timeout", "train.seeds"),
    *("eval.variants", "log.images_every", "log.info_keys"),
)


class SpacesPlan(NamedTuple):
    preset: str
    config: RunConfig
    spaces: Spaces
    first_policy: SavedPolicy | None  # of `train.init_from`


def config_for_spaces(
    preset_name: str,
    layers: Sequence[Layer],
    observation_space: Space[Any],
    action_space: Space[Any],
    masks: bool = False,
    logged: tuple[Seen, Any] | None = None,
) -> SpacesPlan:
    """As `make_plan`, for a Learner's streams; or for a fit, if there are `logged` observations and a mask or None."""
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, Space):
            raise InputError(f"{name} = {space!r:.60} is not a Gymnasium space. Give one from gymnasium.spaces.")
    preset = load_preset(preset_name, layers)
    unset = {key: value_of(RunConfig(), key) for key in keys_needing(ENVIRONMENT)}
    unset = {key: value for key, value in unset.items() if not (logged and key == "train.seeds")}
    given = read_layers(RunConfig, map(_without_its_run, layers))
    _refuse_changes(given, unset, logged is not None)
    first = read_first_policy(given.get("train.init_from", ""))
    given |= about_logs(first, given, logged is not None)
    declared: Any = SimpleNamespace(observation_space=observation_space, action_space=action_space)
    asked = overridden(stack(RunConfig, preset.layers()), given)
    env, spaces = within_reach(asked), reading_of(first)
    if spaces is None or not fits(spaces, declared):
        seen, mask = logged or (assumed_seen(observation_space), None)
        spaces = describe_spaces(declared, env.channels, seen=seen, bins=env.action_bins)
        spaces = dataclasses.replace(spaces, actions=_with_mask(spaces, declared, masks, env))
        spaces = with_structure(spaces, env.candidates, env.factored, mask)
    else:
        spaces = dataclasses.replace(spaces, actions=_with_mask(spaces, declared, masks, env))
    traits = traits_of(spaces, asked, first)
    of_preset = replace(stack(RunConfig, preset.layers(family_of(spaces), traits=traits)), unset)
    streams = None if logged else given.get("env.streams") or 1
    config = overridden(suited_to(first, of_preset), given | _FIXED | {"env.streams": streams})
    config = replace(config, {"train.steps": config.whole_cycles(config.train.steps)} if logged else {})
    require_structure(config, spaces)
    return SpacesPlan(preset.name, settled(config, suited_to(first, of_preset)), spaces, first)


def _with_mask(spaces: Spaces, declared: Any, masks: bool, config: EnvConfig) -> Actions:
    """An entry of the observation is the mask, as in an environment. Otherwise it is given if `masks` says so."""
    if not isinstance(masks, bool):
        raise InputError(f"masks = {masks!r:.60} is not True or False. The masks themselves go to act().")
    layout = "combinations" if config.mask_layout == "auto" else config.mask_layout
    actions = dataclasses.replace(spaces.actions, mask_layout=layout)
    if observed_mask_path(declared, actions, config) is None:
        return dataclasses.replace(actions, masked=masks)
    actions = with_mask(actions, declared, {}, config)
    parts = dataclasses.replace(spaces, actions=actions).mask_parts
    if len(parts) > 1:
        return dataclasses.replace(actions, mask_layout="dimensions")
    if config.mask_layout == "auto" and len(actions.layouts(parts[0].shape)) > 1:
        raise InputError(
            f"{parts[0].name} has two readings for choices of {list(actions.sizes)}. Set env.mask_layout to "
            "dimensions if it has a flag for each choice of each dimension, or else to combinations."
        )
    return actions


def _without_its_run(layer: Layer) -> Layer:
    """Only a run's own config names its environment."""
    given = read_layers(RunConfig, [layer])
    if "env.id" not in given:
        return layer
    return Layer(layer.source, {key: values.write(value) for key, value in given.items() if key not in _OF_THAT_RUN})


def _refuse_changes(given: Values, unset: Values, is_fit: bool) -> None:
    changed = [f"{key} = {values.write(given[key])!r:.60}" for key in unset if given.get(key, unset[key]) != unset[key]]
    if changed and is_fit:
        raise InputError(f"{', '.join(changed)} needs an environment. Leave it out, or give one with --env.")
    if changed:
        raise InputError(
            f"{', '.join(changed)} needs an environment that reverie steps itself, and a Learner has none. "
            "Leave it out and do it in your own loop, or use reverie.train. A Learner trains one seed, and "
            "takes parallel environments as streams."
        )
