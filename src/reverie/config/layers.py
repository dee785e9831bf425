"""Stacks layers of settings into one validated config, and prints it.

A config is a frozen dataclass whose fields are sections, each a frozen dataclass of settings. Its
`DROPPED` says what became of each setting that it no longer has.
"""

import dataclasses
import itertools
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from reverie.config import values
from reverie.config.fields import Schedule, Share
from reverie.errors import InputError, nearest

Config = TypeVar("Config")
Fields = dict[str, dataclasses.Field[Any]]  # declarations, by dotted key
Values = dict[str, Any]  # valid settings, by dotted key


@dataclass(frozen=True)
class Layer:
    """Settings from one source, as nested tables or dotted keys. Errors name the source."""

    source: str
    entries: Mapping[str, Any]
    # Stored work brings the presets that it was made with, by name. They stand in for today's.
    presets: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)


def settings_of(schema: type) -> Fields:
    """Every setting of a config class, by dotted key."""
    return {
        f"{section.name}.{field.name}": field
        for section in dataclasses.fields(schema)
        for field in dataclasses.fields(section.type)  # type: ignore[arg-type]
    }


def stack(schema: type[Config], layers: Iterable[Layer]) -> Config:
    """The defaults with each layer applied in turn. Tables merge; other values replace."""
    return replace(schema(), read_layers(schema, layers))


def read_layers(schema: type[Any], layers: Iterable[Layer]) -> Values:
    """What the layers say, validated. Tables merge; other values replace."""
    known = settings_of(schema)
    chosen: Values = {}
    for layer in layers:
        for key, value in _read_layer(layer, known, schema.DROPPED).items():
            chosen[key] = chosen.get(key, {}) | value if isinstance(value, dict) else value
    return chosen


def read_value(schema: type, key: str, given: object, source: str) -> Any:
    """`given` as a value of the setting `key`. Errors name `source`."""
    return read_layers(schema, [Layer(source, {key: given})])[key]


def overridden(config: Config, given: Values) -> Config:
    """`config` with `given` as one more layer."""
    tables = {key: value_of(config, key) | value for key, value in given.items() if isinstance(value, dict)}
    return replace(config, given | tables)


def replace(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with values that are already valid put under their dotted keys."""
    for key, value in changes.items():
        section, name = key.split(".")
        changed = dataclasses.replace(getattr(config, section), **{name: value})
        config = dataclasses.replace(config, **{section: changed})  # type: ignore[type-var]
    return config


def pin_schedules(config: Config, steps: int) -> Config:
    """Turns shares of the run into absolute steps, so that extending the run bends no schedule."""
    pinned = {}
    for key, value in _entries(config):
        if isinstance(value, Schedule):
            knots = [
                (round(step.fraction * steps) if isinstance(step, Share) else step, level)
                for step, level in value.knots
            ]
            if any(before[0] > after[0] for before, after in itertools.pairwise(knots)):
                raise InputError(f"The knots of {key} go back in time: {knots}. List them by rising step.")
            pinned[key] = Schedule(tuple(knots), value.unpinned or value)
    return replace(config, pinned)


def unpin_schedules(config: Config) -> Config:
    """With the shares that `pin_schedules` replaced."""
    schedules = {key: value for key, value in _entries(config) if isinstance(value, Schedule)}
    return replace(config, {key: value.unpinned or value for key, value in schedules.items()})


def as_tables(config: object) -> dict[str, dict[str, Any]]:
    """Every setting in its TOML form, by section."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in _entries(config):
        section, name = key.split(".")
        tables.setdefault(section, {})[name] = values.write(value)
    return tables


def flat(config: object) -> dict[str, Any]:
    """Every setting in its TOML form, by dotted key."""
    return {key: values.write(value) for key, value in _entries(config)}


def differences(before: Config, after: Config) -> dict[str, tuple[Any, Any]]:
    old, new = flat(before), flat(after)
    return {key: (old[key], new[key]) for key in old if old[key] != new[key]}


def value_of(config: object, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(config, section), name)


def dotted(table: Mapping[str, Any], is_value: Callable[[object], bool] = lambda _: False) -> dict[str, Any]:
    """`table` by dotted keys, down to the single entries of a setting that is itself a table. Values are not read."""
    entries: dict[str, Any] = {}

    def visit(key: str, value: object) -> None:
        if isinstance(value, Mapping) and key.count(".") < 2 and not (key and is_value(value)):
            for name, inner in value.items():
                visit(f"{key}.{name}".lstrip("."), inner)
        else:
            section, name, *entry = (*key.split(".", 2), "")
            entries[".".join(filter(None, (f"{section}.{name}".replace("-", "_").lower().rstrip("."), *entry)))] = value

    visit("", table)
    return entries


def _entries(config: object) -> Iterator[tuple[str, Any]]:
    return ((key, value_of(config, key)) for key in settings_of(type(config)))


def _read_layer(layer: Layer, known: Fields, dropped: Mapping[str, str]) -> Values:
    chosen: Values = {}
    for key, given in _flatten(layer.entries, known):
        if key in dropped:
            raise InputError(f"{layer.source}: {key} is no longer a setting: {dropped[key]}. Leave it out.")
        if key not in known:
            raise InputError(f"{layer.source}: there is no setting '{key}'.{_advice(key, known)}")
        try:
            value = values.read(given, known[key].type, known[key].metadata["bounds"])
        except values.BadValue as error:
            reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise InputError(f"{layer.source}: {key} = {given!r:.200} {reason}") from None
        if isinstance(value, dict):
            value = chosen.get(key, {}) | value
        elif chosen.get(key, value) != value:
            raise InputError(f"{layer.source}: {key} is set twice, to different values. Keep one.")
        chosen[key] = value
    return chosen


def _flatten(entries: Mapping[str, Any], known: Fields, at: str = "") -> Iterator[tuple[str, object]]:
    for name, value in entries.items():
        section, _, rest = f"{at}{str(name).strip()}".partition(".")
        setting, _, argument = rest.partition(".")
        key = f"{section}.{setting}".rstrip(".").replace("-", "_").lower()
        if argument and key in known and typing.get_origin(known[key].type) is dict:
            is_flag = isinstance(value, values.Words)
            yield key, values.Words([f"{argument}={' '.join(value)}"]) if is_flag else {argument: value}
        elif isinstance(value, Mapping) and not rest:
            yield from _flatten(value, known, f"{key}.")
        else:
            yield f"{key}.{argument}" if argument else key, value


def _advice(key: str, known: Iterable[str]) -> str:
    name = key.rpartition(".")[2]
    same_name = [candidate for candidate in known if candidate.endswith(f".{name}")]
    hint = f" Did you mean '{same_name[0]}'?" if same_name else nearest(key, known)
    return f"{hint} `reverie config PRESET ENV` lists them all."
