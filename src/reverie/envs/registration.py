"""Gymnasium's registry, with reverie's own environments in it. JAX loads only when one of those is made."""

import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

OWN = {"DeepSea-v0": "deep_sea", "DistShift-v0": "dist_shift", "Maze-v0": "maze"}


def register() -> None:
    """An id that the user has taken already stays theirs."""
    for env_id, factory in OWN.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, f"{__name__}:{factory}", order_enforce=False, disable_env_checker=True)


def registered(name: str) -> EnvSpec | None:
    """An id without a version means the latest."""
    versions = [spec for known, spec in gymnasium.registry.items() if known.removesuffix(f"-v{spec.version}") == name]
    return gymnasium.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def _factory(module: str, name: str) -> Callable[..., gymnasium.Env[Any, Any]]:
    def make(render_mode: str | None = None, max_steps: int | None = None, **kwargs: Any) -> gymnasium.Env[Any, Any]:
        from reverie.envs.adapter import AsGymnasium

        native = getattr(importlib.import_module(f"reverie.envs.{module}"), name)
        return AsGymnasium(native(**kwargs), max_steps, render_mode)

    return make


deep_sea = _factory("deep_sea", "DeepSea")
dist_shift = _factory("dist_shift", "DistShift")
maze = _factory("maze", "Maze")
