"""A run's settings as a TOML document."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from reverie.config.files import read_toml
from reverie.config.layers import Layer, as_tables
from reverie.errors import warn
from reverie.settings.config import RunConfig
from reverie.settings.stored_presets import read_stored
from reverie.storage.formats import FORMAT, check_format, upgraded_settings


def to_document(preset: str, config: RunConfig) -> dict[str, Any]:
    return {"format": FORMAT, "preset": preset, **as_tables(config)}


def to_toml(preset: str, config: RunConfig) -> str:
    return tomli_w.dumps(to_document(preset, config))


def document_layer(source: str, document: Mapping[str, Any]) -> Layer:
    tables = {key: value for key, value in document.items() if key not in ("format", "preset", "stored_presets")}
    version = check_format(source, document.get("format", 1 if _is_from_tuning(document) else FORMAT))
    presets = read_stored(source, document.get("stored_presets", {}), version)
    return Layer(source, upgraded_settings(tables, version), presets)


def _is_from_tuning(document: Mapping[str, Any]) -> bool:
    """A best.toml of format 1 named no format, but always had these two keys."""
    return "preset" in document and isinstance(env := document.get("env"), Mapping) and "pixels" in env


def file_layer(path: Path) -> Layer:
    document = read_toml(path)
    if not document:
        warn(f"{path} holds no settings.")
    return document_layer(str(path), document)
