"""Looks ids up in Gymnasium's registry."""

import functools
import importlib
import runpy
from collections.abc import Callable

import gymnasium
from gymnasium.envs.registration import EnvSpec

from reverie.envs.names import own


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
    "reverie": (lambda: own.register(gymnasium),),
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
