"""Presets as a sweep, a study or a best.toml keeps them, so that its meaning outlasts a change to them.

A stored preset is one table in the form of a preset's file, and holds every default too.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from reverie.config.layers import Layer, flat
from reverie.errors import InputError
from reverie.presets import Preset, lineage, load_preset, preset_names
from reverie.settings.config import RunConfig
from reverie.storage.formats import upgraded_settings

StoredPresets = dict[str, dict[str, Any]]  # by name


def to_store(name: str, layers: Sequence[Layer] = ()) -> StoredPresets:
    """The preset that a run with these layers would get now."""
    preset = load_preset(name, layers)
    return {preset.name: Preset(preset.name, (flat(RunConfig()), *preset.lineage)).merged()}


def is_todays(name: str, layers: Sequence[Layer]) -> bool:
    return name in preset_names() and to_store(name, layers) == to_store(name)


def read_stored(source: str, presets: Any, version: int) -> StoredPresets:
    """Format 1 stored none, and meant those of its release."""
    if version == 1:
        return _of_format_1()
    try:
        return {name: Preset(name, (table,)).merged() for name, table in presets.items()}
    except (AttributeError, TypeError):
        raise InputError(f"{source}: its stored presets are damaged. Restore them, or delete them.") from None


@functools.cache
def _of_format_1() -> StoredPresets:
    files = json.loads((resources.files(__package__) / "format_1_presets.json").read_bytes())
    defaults = upgraded_settings(files.pop("_defaults"), 1)
    names = (name for name in files if not name.startswith("_"))
    return {name: Preset(name, (defaults, *lineage(name, files.__getitem__))).merged() for name in names}
