"""The settings in a run folder."""

import os
from pathlib import Path

from reverie.config.files import read_toml
from reverie.config.layers import pin_schedules, stack
from reverie.errors import InputError
from reverie.settings.config import RunConfig
from reverie.settings.documents import document_layer, to_toml
from reverie.settings.relocation import relocated
from reverie.storage.folder import RunFolder


def read_config(folder: RunFolder) -> tuple[str, RunConfig]:
    """The preset's name and the settings. Their paths follow the files that came along with a copy or a move."""
    preset, config = _as_stored(folder)
    origin = Path(os.fsdecode(folder.origin.read_bytes())) if folder.origin.is_file() else None
    return preset, relocated(config, folder.path.resolve(), origin, folder.read_summary().get("code"))


def write_config(folder: RunFolder, preset: str, config: RunConfig) -> None:
    """A file that says the same already keeps its comments."""
    if not folder.config.exists() or _as_stored(folder) != (preset, config):
        folder.write_text(folder.config, to_toml(preset, config))
    folder.write(folder.origin, lambda partial: partial.write_bytes(bytes(folder.path.resolve())))


def _as_stored(folder: RunFolder) -> tuple[str, RunConfig]:
    if not folder.config.is_file():
        reason = "has no config.toml" if folder.path.is_dir() else "is not a folder"
        raise InputError(f"{folder.path} {reason}, so it holds no run. Give the folder that `reverie train` wrote.")
    document = read_toml(folder.config)
    if "format" not in document:
        raise InputError(f"{folder.config} was not written by reverie. Give the folder that `reverie train` wrote.")
    config = stack(RunConfig, [document_layer(str(folder.config), document)])
    return str(document.get("preset", "")), pin_schedules(config, config.train.steps)
