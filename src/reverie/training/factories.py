"""Names an environment that only a script knows by what it is made of, so that a report can tell it from another."""

import sys
from typing import Any

from reverie.envs.names.resolving import ResolvedEnv
from reverie.settings.fingerprints import fingerprint


def name_in_script(env: ResolvedEnv) -> str:
    """Empty for an environment that can be imported, whose files tell what it is."""
    if env.is_importable:
        return ""
    if env.spec is None:
        return factory_name(env.factory)
    entry = env.spec.entry_point
    if isinstance(entry, str):  # making the environment has imported it
        module, _, name = entry.partition(":")
        entry = getattr(sys.modules.get(module), name, entry)
    return factory_name((entry, env.spec.kwargs, env.spec.max_episode_steps))


def factory_name(factory: Any) -> str:
    """Such as `Maze 3fa1c2d4`. It follows the code and the values that the factory uses, not their place.

    Empty if it uses an object that cannot be looked into.
    """
    digest, classes = fingerprint(factory)
    name = next((own.__name__ for own in classes if hasattr(own, "step")), "unnamed environment")
    return digest and f"{name} {digest}"
