"""What `train` and `Learner` make of the arguments that they share."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.config.layers import Layer
from reverie.errors import InputError
from reverie.settings.documents import file_layer
from reverie.settings.objects import with_references
from reverie.training.progress import Callback

PathLike = str | os.PathLike[str]


def user_layers(config: PathLike | None, overrides: Mapping[str, Any] | None, given: Mapping[str, Any]) -> list[Layer]:
    """Each wins over the one before. `given` holds the settings that have arguments of their own, or None."""
    layers = [file_layer(Path(config))] if config is not None else []
    if not isinstance(overrides or {}, Mapping):
        raise InputError(f'overrides is a {type(overrides).__name__}. Give a dict, such as {{"agent.gamma": 0.9}}.')
    arguments = {key: value for key, value in given.items() if value is not None}
    return with_references([*layers, Layer("overrides", overrides or {}), Layer("arguments", arguments)])


def default_folder(preset: str, name: str) -> Path:
    return Path("runs") / re.sub(r"[^\w.-]+", "_", f"{preset}-{name}-{time.strftime('%Y%m%d-%H%M%S')}")


def checked_callbacks(callbacks: Any) -> Sequence[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise InputError(f"callbacks = {callbacks!r:.60} cannot be called. Give a list of functions of one argument.")
    return listed
