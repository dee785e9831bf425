"""Resolves an id, `module:id`, `file.py:factory` or a Python factory into all that follows from the name."""

import dataclasses
import functools
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec

from reverie import plugins
from reverie.envs.hosted.atari import registered_settings
from reverie.envs.hosted.randomness import world_seeded
from reverie.envs.names import registration
from reverie.envs.names.games import atari_spec, minatar_factory
from reverie.errors import InputError, missing_extra, nearest

Factory = Callable[..., Any]


@dataclass(frozen=True)
class ResolvedEnv:
    """It has either a `spec` or a `factory`."""

    id: str  # as a run records it; empty for a factory that cannot be imported
    search_path: str = ""
    spec: EnvSpec | None = None
    factory: Factory | None = None
    family: Literal["atari", "minatar", ""] = ""
    is_stock: bool = False  # as Gymnasium, ALE, MiniGrid or reverie itself ships it
    script_name: str = ""  # what the script that defines it calls it, where this is a copy in a worker

    @property
    def is_importable(self) -> bool:
        """Whether another process finds it by its id."""
        return self.is_stock or ":" in self.id

    @property
    def name(self) -> str:
        return self.id.rpartition(":")[2] or getattr(self.factory, "__name__", "env")

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the id itself asks for. They win over a preset's, and lose to the user's."""
        return registered_settings(self.spec) if self.spec and self.family == "atari" else {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A subprocess imports what it can: a user's module may be on no path that unpickling searches."""
        if self.is_importable:
            return resolve_env, (self.id, self.search_path)
        return ResolvedEnv, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


Env = str | Factory | ResolvedEnv


def resolve_env(env: Env, search_path: str = "") -> ResolvedEnv:
    """Imports what `env` names, and makes nothing."""
    if isinstance(env, ResolvedEnv):
        return env
    if isinstance(env, str):
        return _imported(env, search_path) if ":" in env.removeprefix("ale_py:") else _known(env)
    if not callable(env):
        raise InputError(
            f"The environment is given as a {type(env).__name__}, but several instances may be needed. "
            "Pass an id, or a function that makes one, such as lambda: MyEnv()."
        )
    module, name = getattr(env, "__module__", ""), getattr(env, "__qualname__", "")
    loaded = sys.modules.get(module)
    # Importing a script again would run it again.
    if module == "__main__" or getattr(loaded, name, None) is not env or not getattr(loaded, "__file__", None):
        return ResolvedEnv("", factory=env)
    path = Path(str(getattr(loaded, "__file__", ""))).resolve()
    if path.suffix == ".py" and not _is_named_after(module, path):
        return ResolvedEnv(f"{path}:{name}", factory=env)
    return ResolvedEnv(f"{module}:{name}", _import_root(module) or search_path, factory=env)


def _known(name: str) -> ResolvedEnv:
    if name.endswith(".py"):
        raise InputError(f"{name} is a file. Add the name of its class or factory, as in {name}:make_env.")
    if name.startswith("MinAtar/"):
        return ResolvedEnv(name, factory=minatar_factory(name), family="minatar", is_stock=True)
    if name.startswith("gymnax/") and registration.registered(name) is None:
        return ResolvedEnv(name, factory=_gymnax_factory(name), is_stock=True)
    if spec := atari_spec(name):
        return ResolvedEnv(spec.id, spec=spec, family="atari", is_stock=registration.is_stock(spec))
    if name.startswith(("MiniGrid-", "BabyAI-")) and registration.registered(name) is None:
        if importlib.util.find_spec("minigrid") is None:
            raise missing_extra(name, "minigrid")
        plugins.import_module("minigrid")
    name = name.removeprefix("ale_py:")
    spec = _registered(name)
    return ResolvedEnv(name, spec=spec, is_stock=registration.is_stock(spec))


def _gymnax_factory(env_id: str) -> Factory:
    if importlib.util.find_spec("gymnax") is None:
        raise InputError(f"{env_id} needs gymnax. Install it with: pip install gymnax")
    gymnax = plugins.import_module("gymnax")
    if env_id not in (known := [f"gymnax/{name}" for name in gymnax.registered_envs]):
        raise InputError(f"gymnax has no '{env_id}'.{nearest(env_id, known)} gymnax.registered_envs lists them.")
    return functools.partial(gymnax.make, env_id.removeprefix("gymnax/"))


def _imported(reference: str, search_path: str) -> ResolvedEnv:
    source, _, name = reference.rpartition(":")
    with world_seeded():
        found = getattr(plugins.import_source(source, search_path), name, None)
    reference = plugins.anchored(reference)
    search_path = search_path if plugins.names_file(reference) else _import_root(source) or search_path
    if callable(found):
        return ResolvedEnv(reference, search_path, factory=found)
    if name.isidentifier() and registration.registered(name) is None:
        plugins.load(reference)  # its error offers the nearest name
    spec = _registered(name)
    return ResolvedEnv(reference, search_path, spec=spec, is_stock=registration.is_stock(spec))


def _registered(name: str) -> EnvSpec:
    if (spec := registration.registered(name)) is None:
        raise InputError(
            f"There is no environment '{name}'.{nearest(name, gymnasium.registry)} `reverie envs` lists them; "
            "give your own as module:id, path/to/file.py:id or path/to/file.py:factory."
        )
    return spec


def _import_root(module: str) -> str:
    """The folder in which a loaded module was found; empty for one that is installed."""
    file = getattr(sys.modules[module], "__file__", None)
    if file is None or "site-packages" in Path(file).parts:
        return ""
    return str(Path(file).resolve().parents[module.count(".") + (Path(file).stem == "__init__")])


def _is_named_after(module: str, path: Path) -> bool:
    """False for a module that was loaded from its file under a name that `import` would not find."""
    names, parts = module.split("."), (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    return list(parts[-len(names) :]) == names
