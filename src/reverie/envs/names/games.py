"""Recognises the ids of Atari and MinAtar games, which get their own factories and their own settings."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from reverie.envs.hosted.atari import is_game
from reverie.envs.names.registration import registered
from reverie.errors import InputError, missing_extra, nearest

_MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
# Each id's game, and whether it has the minimal set of actions.
MINATAR = {
    f"MinAtar/{game.title().replace('_', '')}-v{version}": (game, version == 1)
    for game in _MINATAR_GAMES
    for version in (0, 1)
}


def atari_spec(env_id: str) -> EnvSpec | None:
    """An id without a version means the latest."""
    name = env_id.removeprefix("ale_py:")
    is_surely_atari = name != env_id or re.fullmatch(r"ALE/.*|\w+NoFrameskip(-v\d)?", name)
    if registered(name) is None and (is_surely_atari or re.fullmatch(r"\w+(-v\d)?", name)):
        if importlib.util.find_spec("ale_py") is not None:
            importlib.import_module("ale_py")  # which registers its ids
        elif is_surely_atari:
            raise missing_extra(name, "atari")
    spec = registered(name)
    if spec is None and (is_surely_atari or registered(f"ALE/{name.partition('-v')[0]}")):
        games = [known for known, other in gymnasium.registry.items() if is_game(other) and other.version in (4, 5)]
        raise InputError(
            f"There is no Atari game '{name}'.{nearest(name if is_surely_atari else f'ALE/{name}', games)} "
            "Ids read ALE/Pong-v5 or PongNoFrameskip-v4; `reverie envs` lists the games."
        )
    return spec if spec and is_game(spec) else None


def minatar_factory(env_id: str) -> Callable[..., Any]:
    if env_id not in MINATAR:
        raise InputError(f"There is no game '{env_id}'.{nearest(env_id, MINATAR)} `reverie envs` lists them.")
    if importlib.util.find_spec("pgx") is None:
        raise missing_extra(env_id, "minatar")
    # Imported late, so that a subprocess with an ordinary environment never loads JAX.
    from reverie.envs.tasks.minatar import MinAtar

    return functools.partial(MinAtar, *MINATAR[env_id])
