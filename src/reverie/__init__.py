"""Fast deep reinforcement learning from replay, with discrete actions.

The names below are the whole public surface. They load on first use, because JAX is slow to import.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from reverie import maths
    from reverie.acting.policy import Policy, load
    from reverie.agents.protocol import Agent, Blueprint, Decision, Mode
    from reverie.envs.native.env import NativeEnv
    from reverie.errors import InputError, ReverieWarning, RunError
    from reverie.evaluation.scoring import evaluate
    from reverie.experiments.api import sweep, tune
    from reverie.experiments.report.api import report
    from reverie.exporting.api import export
    from reverie.spaces.data import Observation, Transition
    from reverie.spaces.observations import Spaces
    from reverie.training.api import resume, train
    from reverie.training.fitting import fit
    from reverie.training.learner import Learner
    from reverie.training.progress import Progress
    from reverie.training.run import Run

__all__ = [
    "Agent",
    "Blueprint",
    "Decision",
    "InputError",
    "Learner",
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
    "evaluate",
    "export",
    "fit",
    "load",
    "maths",
    "report",
    "resume",
    "sweep",
    "train",
    "tune",
]

_HOMES = {
    "agents.protocol": ("Agent", "Blueprint", "Decision", "Mode"),
    "envs.native.env": ("NativeEnv",),
    "errors": ("InputError", "ReverieWarning", "RunError"),
    "spaces.data": ("Observation", "Transition"),
    "spaces.observations": ("Spaces",),
    "training.api": ("resume", "train"),
    "acting.policy": ("Policy", "load"),
    "training.fitting": ("fit",),
    "training.learner": ("Learner",),
    "training.progress": ("Progress",),
    "training.run": ("Run",),
    "evaluation.scoring": ("evaluate",),
    "exporting.api": ("export",),
    "experiments.api": ("sweep", "tune"),
    "experiments.report.api": ("report",),
}

# So that `gymnasium.make` knows DeepSea-v0. Importing Gymnasium here would double the time of `reverie --help`.
wrapt.register_post_import_hook("reverie.envs.names.own:register", "gymnasium")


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
