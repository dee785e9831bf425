"""The environments that need no code from the user."""

import importlib.util

import gymnasium

from reverie.envs.names.games import MINATAR
from reverie.envs.names.own import OWN
from reverie.envs.tasks.classic import JAX_VERSIONS

_HOSTED = ("Blackjack", "CliffWalking", "CliffWalkingSlippery", "FrozenLake", "FrozenLake8x8", "Taxi")


def catalogue() -> list[tuple[str, str]]:
    """Each id with a remark on how it runs."""
    specs = [spec for spec in gymnasium.registry.values() if spec.namespace is None]
    return [
        *((env_id, "native") for env_id in sorted([*JAX_VERSIONS, *OWN])),
        *sorted((spec.id, "hosted") for spec in specs if spec.name in _HOSTED),
        *((spec.id, "hosted; needs the box2d extra") for spec in specs if spec.name == "LunarLander"),
        ("MiniGrid-*", "hosted; needs the minigrid extra"),
        *((env_id, "native; needs the minatar extra") for env_id in MINATAR if env_id.endswith("v1")),
        ("MinAtar/*-v0", "native, with all six actions; needs the minatar extra"),
        ("ALE/*-v5", "hosted, with sticky actions; needs the atari extra"),
        ("*NoFrameskip-v4", "hosted, without sticky actions; needs the atari extra"),
    ]


def atari_games() -> list[str]:
    if importlib.util.find_spec("ale_py") is None:
        return []
    importlib.import_module("ale_py")
    return sorted(spec.name for spec in gymnasium.registry.values() if spec.namespace == "ALE")
