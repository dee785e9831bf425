"""Fast deep reinforcement learning from replay, with discrete actions.

The names below are the whole public surface. They load on first use, because JAX is slow to import.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reverie import maths
    from reverie.acting.policy import Policy, load
    from reverie.agents.protocol import Agent, Blueprint, Decision, Mode
    from reverie.envs.native.env import NativeEnv
    from reverie.errors import InputError, ReverieWarning, RunError
    from reverie.spaces.data import Observation, Transition
    from reverie.spaces.observations import Spaces
    from reverie.training.api import resume, train
    from reverie.training.progress import Progress, Run

__all__ = [
    "Agent",
    "Blueprint",
    "Decision",
    "InputError",
    "Mode",
    "NativeEnv",
    "Observation",
    "Policy",
    "Progress",
    "ReverieWarning",
    "Run",
    "RunError",
    "Spaces",
    "Transition",
    "load",
    "maths",
    "resume",
    "train",
]

_HOMES = {
    "agents.protocol": ("Agent", "Blueprint", "Decision", "Mode"),
    "envs.native.env": ("NativeEnv",),
    "errors": ("InputError", "ReverieWarning", "RunError"),
    "spaces.data": ("Observation", "Transition"),
    "spaces.observations": ("Spaces",),
    "training.api": ("resume", "train"),
    "acting.policy": ("Policy", "load"),
    "training.progress": ("Progress", "Run"),
}


# So that `gymnasium.make` knows DeepSea-v0. The command line does this later, to keep `--help` fast.
_LAUNCHED = sys.orig_argv[-len(sys.argv) :][:1]  # the script, or the module after -m
if not any(os.path.basename(word).removesuffix(".exe") == __name__ for word in _LAUNCHED):  # noqa: PTH119
    importlib.import_module(f"{__name__}.envs.names.registration").register()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name == "maths":
        return importlib.import_module(f"{__name__}.maths")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module 'reverie' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
