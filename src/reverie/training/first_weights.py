"""The weights that `train.init_from` gives a new run."""

from typing import Any

from reverie.acting.player import Player
from reverie.agents.value.logged import Start
from reverie.errors import InputError
from reverie.settings.config import RunConfig
from reverie.settings.for_log import demonstrations
from reverie.settings.policy_file import SavedPolicy, read_policy
from reverie.storage.arrays import filled, named


def first_actors(config: RunConfig, first: SavedPolicy | None, player: Player) -> list[Any] | None:
    """Each seed starts from the same seed of the other run, or else from `first`."""
    if first is None:
        return None
    source, shapes, actors = config.train.init_from, player.actor_shapes(), []
    for seed in config.seeds:
        saved = read_policy(source, seed) if seed in first.config.seeds[1:] else first
        try:
            actors.append(filled(shapes, saved.arrays))
            if unused := set(saved.arrays) - set(named(actors[-1])):
                raise InputError(
                    f"These settings have no place for its array {min(unused)}. Use the settings of that run."
                )
        except InputError as error:
            advice = " A table is read in an environment's terms only by `reverie fit` with --env." * bool(
                first.spaces.columns
            )
            raise InputError(f"Cannot start from {source}. {error}{advice}") from None
    if config.data.rows:
        log = demonstrations(config, player.spaces)
        return [Start(actor, log) for actor in actors]
    return actors
