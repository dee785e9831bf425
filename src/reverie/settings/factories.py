"""Names an environment that only a script knows by what it is made of, and finds it again by that name."""

import dataclasses
import sys
from typing import Any

from reverie.envs.names.resolving import ResolvedEnv
from reverie.settings.fingerprints import fingerprint
from reverie.storage.folder import RunFolder

_held: dict[str, ResolvedEnv] = {}  # those that this process has trained on, by name


def name_in_script(env: ResolvedEnv) -> str:
    """Empty for an environment that can be imported, whose files tell what it is."""
    if env.is_importable:
        return ""
    if env.script_name:
        return env.script_name
    if env.spec is None:
        return factory_name(env.factory)
    entry = env.spec.entry_point
    if isinstance(entry, str):  # making the environment has imported it
        module, _, name = entry.partition(":")
        entry = getattr(sys.modules.get(module), name, entry)
    return factory_name((entry, env.spec.kwargs, env.spec.max_episode_steps))


def hold(env: ResolvedEnv) -> str:
    """Keeps it for `held_env`, and returns its name."""
    if name := name_in_script(env):
        _held[name] = dataclasses.replace(env, script_name="")
    return name


def held_env(folder: RunFolder) -> ResolvedEnv | None:
    """The run's environment, unless the code or the values that it uses have changed since."""
    name = str(folder.read_summary().get("factory"))
    return _held[name] if name in _held and name_in_script(_held[name]) == name else None


def factory_name(factory: Any) -> str:
    """Such as `Maze 3fa1c2d4`. It follows the code and the values that the factory uses, not their place.

    Empty if it uses an object that cannot be looked into.
    """
    digest, classes = fingerprint(factory)
    name = next((own.__name__ for own in classes if hasattr(own, "step")), "unnamed environment")
    return digest and f"{name} {digest}"
