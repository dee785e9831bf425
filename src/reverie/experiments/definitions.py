"""Takes what only a script or a notebook defines to the processes that train with it."""

import dataclasses
import pickle
from collections.abc import Iterable
from typing import Any

import cloudpickle

from reverie import plugins
from reverie.envs.names.resolving import ResolvedEnv
from reverie.errors import InputError, describe
from reverie.settings.factories import hold


class Definitions:
    """An environment that cannot be imported, if there is one, and objects by their references.

    They are unpickled only when needed, because a node must first install the user's modules. The script itself keeps
    its own: unpickling a class where it was defined would cut its methods off from the script's variables.
    """

    def __init__(self, env: ResolvedEnv | None, objects: dict[str, Any]) -> None:
        self.env_name = hold(env) if env else ""
        self._own: Any = env and dataclasses.replace(env, script_name=self.env_name), objects
        try:
            self._pickled = cloudpickle.dumps(self._own)
        except Exception as error:
            raise InputError(
                f"The environment or the code given cannot be sent to a worker ({describe(error)}). "
                "Build what it holds inside the factory, or put it in a file and name it as file.py:name."
            ) from error

    @staticmethod
    def of(env: ResolvedEnv | None, values: Iterable[Any]) -> "Definitions | None":
        """`values` are settings, some of which may name objects. None if a worker can import everything."""
        objects = {own: plugins.find(own) for own in values if isinstance(own, str) and plugins.names_object(own)}
        env = None if env is None or env.is_importable else env
        return Definitions(env, objects) if env or objects else None

    def unpack(self) -> ResolvedEnv | None:
        """Makes the objects known to this process, and returns the environment."""
        env, objects = self._own = self._own or pickle.loads(self._pickled)
        for reference, value in objects.items():
            plugins.hold(reference, value)
        return env  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": None}
