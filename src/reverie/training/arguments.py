"""What `train`, `fit` and `Learner` make of the arguments that they share."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.config.layers import Layer
from reverie.destinations import as_path, in_notebook
from reverie.errors import InputError
from reverie.settings.documents import file_layer
from reverie.settings.objects import with_references
from reverie.storage.folder import RunFolder
from reverie.training.progress import Callback

PathLike = str | os.PathLike[str]


def config_path(config: object) -> Path:
    return as_path(config, "a TOML file as `config`, such as a Tuning's `config`, and a dict as `overrides`")


def user_layers(config: PathLike | None, overrides: Mapping[str, Any] | None, given: Mapping[str, Any]) -> list[Layer]:
    """Each wins over the one before. `given` holds the settings that have arguments of their own, or None."""
    layers = [file_layer(config_path(config))] if config is not None else []
    if not isinstance(overrides or {}, Mapping):
        raise InputError(f'overrides is a {type(overrides).__name__}. Give a dict, such as {{"agent.gamma": 0.9}}.')
    arguments = {key: value for key, value in given.items() if value is not None}
    return with_references([*layers, Layer("overrides", overrides or {}), Layer("arguments", arguments)])


class Destination:
    """Where a new run is to go. Making one refuses a folder that is in use, before any long work."""

    def __init__(self, out: PathLike | None) -> None:
        self._folder = None if out is None else RunFolder(out)
        # Whether it is the same run shows only once the settings are known.
        self.earlier_run = self._folder if self._folder and self._folder.config.exists() and in_notebook() else None
        if self._folder and not self.earlier_run:
            self._folder.require_unused()

    def claim(self, preset: str, name: str) -> RunFolder:
        return self._folder or RunFolder.fresh(default_folder(preset, name))


def default_folder(preset: str, name: str) -> Path:
    return Path("runs") / re.sub(r"[^\w.-]+", "_", f"{preset}-{name}-{time.strftime('%Y%m%d-%H%M%S')}")


def checked_callbacks(callbacks: Any) -> Sequence[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise InputError(f"callbacks = {callbacks!r:.60} cannot be called. Give a list of functions of one argument.")
    return listed
