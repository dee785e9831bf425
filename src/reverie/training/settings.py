"""A run's settings as a TOML document."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from reverie.config.files import read_toml
from reverie.config.layers import Layer, as_tables
from reverie.errors import warn
from reverie.training.config import RunConfig
from reverie.training.formats import FORMAT, check_format, upgraded_settings


def to_document(preset: str, config: RunConfig) -> dict[str, Any]:
    return {"format": FORMAT, "preset": preset, **as_tables(config)}


def to_toml(preset: str, config: RunConfig) -> str:
    return tomli_w.dumps(to_document(preset, config))


def document_layer(source: str, document: Mapping[str, Any]) -> Layer:
    tables = {key: value for key, value in document.items() if key not in ("format", "preset")}
    return Layer(source, upgraded_settings(tables, check_format(source, document.get("format", FORMAT))))


def file_layer(path: Path) -> Layer:
    document = read_toml(path)
    if not document:
        warn(f"{path} holds no settings.")
    return document_layer(str(path), document)
