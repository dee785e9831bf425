"""The environments that need no code from the user."""

import gymnasium

from reverie.envs.classic import TWINS

_HOSTED = ("Blackjack", "CliffWalking", "CliffWalkingSlippery", "FrozenLake", "FrozenLake8x8", "Taxi")


def catalogue() -> list[tuple[str, str]]:
    """Each id with a remark on how it runs."""
    specs = [spec for spec in gymnasium.registry.values() if spec.namespace is None]
    return [
        *((env_id, "native") for env_id in sorted(TWINS)),
        *sorted((spec.id, "hosted") for spec in specs if spec.name in _HOSTED),
        *((spec.id, "hosted; needs the box2d extra") for spec in specs if spec.name == "LunarLander"),
        ("MiniGrid-*", "hosted; needs the minigrid extra"),
    ]
