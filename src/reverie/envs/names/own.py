"""The ids of reverie's own environments. This module imports neither Gymnasium nor JAX, which are slow to load."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

OWN = {"DeepSea-v0": "deep_sea", "DistShift-v0": "dist_shift", "Maze-v0": "maze"}


def register(gymnasium: ModuleType) -> None:
    """An id that the user has taken already stays theirs."""
    for env_id, factory in OWN.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, f"{__name__}:{factory}", order_enforce=False, disable_env_checker=True)


def _factory(module: str, name: str) -> Callable[..., Any]:
    def make(render_mode: str | None = None, max_steps: int | None = None, **kwargs: Any) -> Any:
        from reverie.envs.native.adapter import AsGymnasium

        native = getattr(importlib.import_module(f"reverie.envs.tasks.{module}"), name)
        return AsGymnasium(native(**kwargs), max_steps, render_mode)

    return make


deep_sea = _factory("deep_sea", "DeepSea")
dist_shift = _factory("dist_shift", "DistShift")
maze = _factory("maze", "Maze")
