"""A run's settings as a TOML document."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from reverie.config.files import read_toml
from reverie.config.layers import Layer, as_tables
from reverie.errors import InputError, warn
from reverie.training.config import FORMAT, RunConfig


def to_document(preset: str, config: RunConfig) -> dict[str, Any]:
    return {"format": FORMAT, "preset": preset, **as_tables(config)}


def to_toml(preset: str, config: RunConfig) -> str:
    return tomli_w.dumps(to_document(preset, config))


def document_layer(source: str, document: Mapping[str, Any]) -> Layer:
    check_format(source, document.get("format", FORMAT))
    return Layer(source, {key: value for key, value in document.items() if key not in ("format", "preset")})


def file_layer(path: Path) -> Layer:
    document = read_toml(path)
    if not document:
        warn(f"{path} holds no settings.")
    return document_layer(str(path), document)


def check_format(source: str, version: Any) -> None:
    if str(version) != str(FORMAT):
        raise InputError(f"{source} has format {version}, and this reverie reads format {FORMAT}. Upgrade reverie.")
