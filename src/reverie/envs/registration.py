"""Gymnasium's registry, with reverie's own environments in it. JAX loads only when one of those is made."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

OWN = {"DeepSea-v0": "deep_sea", "Maze-v0": "maze"}


def register() -> None:
    """An id that the user has taken already stays theirs."""
    for env_id, factory in OWN.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, f"{__name__}:{factory}", order_enforce=False, disable_env_checker=True)


def registered(name: str) -> EnvSpec | None:
    """An id without a version means the latest."""
    versions = [spec for known, spec in gymnasium.registry.items() if known.removesuffix(f"-v{spec.version}") == name]
    return gymnasium.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def deep_sea(render_mode: str | None = None, max_steps: int | None = None, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    from reverie.envs.adapter import AsGymnasium
    from reverie.envs.deep_sea import DeepSea

    return AsGymnasium(DeepSea(**kwargs), max_steps, render_mode)


def maze(render_mode: str | None = None, max_steps: int | None = None, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    from reverie.envs.adapter import AsGymnasium
    from reverie.envs.maze import Maze

    return AsGymnasium(Maze(**kwargs), max_steps, render_mode)
