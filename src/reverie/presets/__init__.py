"""Presets: TOML files that name an algorithm, with sizes and rates for families and single environments."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from reverie.config.layers import Layer, dotted
from reverie.errors import InputError, nearest

BASE = "_base"  # what every preset extends; no name that starts like this is a preset itself
COMMON = ("auto", "pqn", "cql", "r2d2", "bootstrapped", "rainbow", "dqn")  # those that most people need


@dataclass(frozen=True)
class Preset:
    """`lineage` holds the files that this preset extends, oldest first, and then its own."""

    name: str
    lineage: tuple[Mapping[str, Any], ...]

    @property
    def summary(self) -> str:
        return str(self.lineage[-1]["summary"])

    @property
    def tuned_for(self) -> list[str]:
        return sorted({env_id for file in self.lineage for env_id in file.get("tuned", {})})

    def layers(self, family: str = "", env_id: str = "", traits: Sequence[str] = ()) -> list[Layer]:
        """The algorithm, then the family's settings, those tuned for the environment, and those of its traits."""
        tables = [_algorithm(file) for file in self.lineage]
        for name in ("image", family) if family == "pixels" else (family,):
            tables += [file.get("family", {}).get(name, {}) for file in self.lineage]
        tables += [file.get("tuned", {}).get(env_id, {}) for file in self.lineage]
        tables += [file.get("family", {}).get(name, {}) for name in traits for file in self.lineage]
        return [Layer(f"preset {self.name}", table) for table in tables]

    def merged(self) -> dict[str, Any]:
        """One file that does what the whole lineage does."""
        merged: dict[str, Any] = {}
        for file in self.lineage:
            merged |= dotted(_algorithm(file))
            for group in ("family", "tuned"):
                for name, table in file.get(group, {}).items():
                    merged.setdefault(group, {}).setdefault(name, {}).update(dotted(table))
        return merged


def preset_names() -> list[str]:
    files = (file.name for file in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml") and not name.startswith("_"))


def load_preset(given: str, layers: Sequence[Layer] = ()) -> Preset:
    """Today's preset, unless one of `layers` brings its own of that name."""
    name = str(given).lower().replace("_", "-")
    for layer in reversed(layers):
        if name in layer.presets:
            return Preset(name, (layer.presets[name],))
    if name not in preset_names():
        raise InputError(f"There is no preset '{given}'.{nearest(name, preset_names())} `reverie presets` lists them.")
    return Preset(name, lineage(name, _read))


def lineage(name: str, read: Callable[[str], Mapping[str, Any]]) -> tuple[Mapping[str, Any], ...]:
    file = read(name)
    return (*(() if name == BASE else lineage(file.get("extends", BASE), read)), file)


def _algorithm(file: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in file.items() if key not in ("summary", "extends", "family", "tuned")}


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))
