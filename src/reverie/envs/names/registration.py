"""Gymnasium's registry, with reverie's own environments in it. JAX loads only when one of those is made."""

import functools
import importlib
import runpy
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


def is_stock(spec: EnvSpec) -> bool:
    """Whether the library that holds its code registered it, just so. A user's id can name the same code."""
    library = str(spec.entry_point).partition(".")[0]
    return library in _REGISTRARS and _shipped_by(library).get(spec.id) == spec


_REGISTRARS: dict[str, tuple[Callable[[], object], ...]] = {
    "gymnasium": (lambda: runpy.run_path(gymnasium.envs.__file__),),
    "ale_py": (
        lambda: importlib.import_module("ale_py.registration").register_v0_v4_envs(),
        lambda: importlib.import_module("ale_py.registration").register_v5_envs(),
    ),
    "minigrid": (lambda: importlib.import_module("minigrid").register_minigrid_envs(),),
    "reverie": (register,),
}


@functools.cache
def _shipped_by(library: str) -> dict[str, EnvSpec]:
    """A spec does not say who registered it, so the library registers again, into an empty registry."""
    importlib.import_module(library)  # a first import registers for good
    present = dict(gymnasium.registry)
    gymnasium.registry.clear()
    try:
        for registrar in _REGISTRARS[library]:
            registrar()
        return dict(gymnasium.registry)
    finally:
        gymnasium.registry.clear()
        gymnasium.registry.update(present)


def _factory(module: str, name: str) -> Callable[..., gymnasium.Env[Any, Any]]:
    def make(render_mode: str | None = None, max_steps: int | None = None, **kwargs: Any) -> gymnasium.Env[Any, Any]:
        from reverie.envs.native.adapter import AsGymnasium

        native = getattr(importlib.import_module(f"reverie.envs.tasks.{module}"), name)
        return AsGymnasium(native(**kwargs), max_steps, render_mode)

    return make


deep_sea = _factory("deep_sea", "DeepSea")
dist_shift = _factory("dist_shift", "DistShift")
maze = _factory("maze", "Maze")
