"""The config of a run that has spaces but no environment, because the user's own loop takes the steps."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from gymnasium import Space

from reverie.config import values
from reverie.config.layers import Layer, Values, overridden, read_layers, replace, stack, value_of
from reverie.config.needs import ENVIRONMENT
from reverie.errors import InputError
from reverie.presets import load_preset
from reverie.settings.config import RunConfig
from reverie.settings.policy_file import SavedPolicy
from reverie.settings.settling import family_of, read_first_policy, reading_of, settled, suited_to
from reverie.settings.unused import keys_needing
from reverie.spaces.describe import describe_spaces, fits
from reverie.spaces.observations import Spaces

_FIXED: Values = {"env.id": "", "env.search_path": "", "env.native": False, "train.threads": 1}
# In a run's config.toml these tell how that run went about its environment. None changes what a step means.
_OF_THAT_RUN = (
    *("env.kwargs", "env.num_envs", "env.subprocess", "train.seeds"),
    *("eval.variants", "log.images_every", "log.info_keys"),
)


class SpacesPlan(NamedTuple):
    preset: str
    config: RunConfig
    spaces: Spaces  # with no mask yet
    first_policy: SavedPolicy | None  # of `train.init_from`


def config_for_spaces(
    preset_name: str, layers: Sequence[Layer], observation_space: Space[Any], action_space: Space[Any]
) -> SpacesPlan:
    """As `make_plan`, but `env.streams` and `train.steps` stay as they are given."""
    preset = load_preset(preset_name, layers)
    unset = {key: value_of(RunConfig(), key) for key in keys_needing(ENVIRONMENT)}
    given = read_layers(RunConfig, map(_without_its_run, layers))
    _refuse_changes(given, unset)
    first = read_first_policy(given.get("train.init_from", ""))
    declared: Any = SimpleNamespace(observation_space=observation_space, action_space=action_space)
    spaces = reading_of(first)
    if spaces is None or not fits(spaces, declared):
        spaces = describe_spaces(declared, given.get("env.channels", "auto"))
    of_preset = replace(stack(RunConfig, preset.layers(family_of(spaces))), unset)
    config = overridden(suited_to(first, of_preset), given | _FIXED)
    return SpacesPlan(preset.name, settled(config, of_preset), spaces, first)


def _without_its_run(layer: Layer) -> Layer:
    """Only a run's own config names its environment."""
    given = read_layers(RunConfig, [layer])
    if "env.id" not in given:
        return layer
    return Layer(layer.source, {key: values.write(value) for key, value in given.items() if key not in _OF_THAT_RUN})


def _refuse_changes(given: Values, unset: Values) -> None:
    changed = [f"{key} = {values.write(given[key])!r:.60}" for key in unset if given.get(key, unset[key]) != unset[key]]
    if changed:
        raise InputError(
            f"{', '.join(changed)} needs an environment that reverie steps itself, and a Learner has none. "
            "Leave it out and do it in your own loop, or use reverie.train. A Learner trains one seed, and "
            "takes parallel environments as streams."
        )
