"""Reads a sweep file into jobs: presets × environments × cases × grid × seeds."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reverie import plugins
from reverie.config.files import read_toml
from reverie.config.layers import Layer, dotted, replace, stack
from reverie.envs.names.resolving import Env
from reverie.errors import InputError, nearest, warn
from reverie.experiments.jobs import Checked, Job, checked_config, for_seed
from reverie.experiments.sweep_record import SweepRecord
from reverie.settings.config import RunConfig
from reverie.settings.documents import file_layer
from reverie.settings.provenance import CODE_KEYS

KEYS = ("presets", "envs", "seeds", "steps", "config", "settings", "grid", "cases")
OF_THE_SWEEP = ("train.seed", "train.seeds", "train.threads", "env.id")
OF_THE_TASK = ("env.kwargs", "env.max_steps", "eval.max_steps")
MAX_RUNS = 100_000
LONGEST_NAME = 80


class Description(NamedTuple):
    """A sweep file's content, or the same from Python."""

    source: str  # for messages
    folder: Path  # from which its paths start
    document: dict[str, Any]
    envs: Mapping[str, Env] = {}  # from Python: what each name in the document stands for


def read_description(file: Path) -> Description:
    return Description(str(file), file.parent, read_toml(file))


def jobs_of(sweep: Description, out: Path, is_local: bool = True, record: SweepRecord | None = None) -> list[Job]:
    """Every combination is checked. Nothing is written."""
    document, record = sweep.document, record or SweepRecord(out)
    for key in document.keys() - set(KEYS):
        advice = nearest(key, KEYS) or " A setting goes under [settings]."
        raise InputError(f"{sweep.source}: there is no key '{key}'.{advice} A sweep has {', '.join(KEYS)}.")
    presets = [record.keep_preset(name) for name in _names(sweep, document, "presets", "dqn")]
    envs, seeds = _names(sweep, document, "envs", "CartPole-v1"), _seeds(sweep, document.get("seeds", 1))
    shared = [record.layer]
    shared += [file_layer(sweep.folder / _text(sweep, document, "config"))] if "config" in document else []
    shared += [_layer(sweep, "steps", {"train.steps": document["steps"]})] if "steps" in document else []
    shared.append(_layer(sweep, "overrides" if sweep.envs else "[settings]", _table(sweep, document, "settings")))
    grid, cases = _grid(sweep, document), _table(sweep, document, "cases")
    if (count := math.prod(map(len, (presets, envs, seeds, cases or [""], *grid.values())))) > MAX_RUNS:
        runs = f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"
        raise InputError(f"{sweep.source} makes {runs} runs, and the limit is {MAX_RUNS:,}. Shorten its lists.")
    variations = list(_variations(sweep, grid, cases))
    for _, layers in variations:  # mistyped settings first, which take no time to find
        stack(RunConfig, [*shared, *layers])

    checked: dict[Path, Checked] = {}
    for env, preset, (words, layers) in itertools.product(envs, presets, variations):
        name = " ".join([preset, *words])
        # A report tells tasks apart itself, and can compare only methods that have the same name on each.
        label = " ".join([preset, *(word for word in words if not word.startswith(OF_THE_TASK))])
        try:
            own = checked_config(preset, _beside(sweep, sweep.envs.get(env, env)), [*shared, *layers], is_local)
        except InputError as error:
            raise InputError(f"{sweep.source}: {name} on {env}: {error}") from error.__cause__
        if own.config.train.steps < own.config.warmup:
            warn(f"{name} on {env} ends within its warm-up of {own.config.warmup:,} steps, so it will learn nothing.")
        folder = out / _folder_name(env) / _folder_name(name)
        if folder in checked:
            raise InputError(f"{sweep.source} would use the folder {folder} twice. Drop or rename {name} on {env}.")
        checked[folder] = own._replace(config=replace(own.config, {"log.label": label}))
    configs = record.with_first_schedules({folder: own.config for folder, own in checked.items()})
    return [
        Job(folder / f"seed-{seed}", *checked[folder]._replace(config=for_seed(config, seed)))
        for folder, config in configs.items()
        for seed in seeds
    ]


def _grid(sweep: Description, document: Mapping[str, Any]) -> dict[str, list[Any]]:
    grid = dotted(_table(sweep, document, "grid"))
    for key, choices in grid.items():
        if not (isinstance(choices, list) and choices):
            raise InputError(f"{sweep.source}: [grid] {key} = {choices!r} is no list of values. Write it like [1, 3].")
    return grid


def _variations(
    sweep: Description, grid: Mapping[str, list[Any]], cases: Mapping[str, Any]
) -> Iterator[tuple[list[str], list[Layer]]]:
    """Each case at each point of the grid: the words of its name, and its settings."""
    for name in cases or [""]:
        own = _layer(sweep, f"[cases.{name}]", _table(sweep, cases, name))
        for key in grid.keys() & own.entries.keys():
            raise InputError(f"{sweep.source}: {key} is set in both [grid] and [cases.{name}]. Keep one.")
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            words = [f"{key}={shown(value)}" for key, value in point.items()]
            yield [name, *words] if name else words, [own, _layer(sweep, "[grid]", point)]


def shown(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str, ensure_ascii=False)
    )


def _layer(sweep: Description, place: str, table: Mapping[str, Any]) -> Layer:
    entries = dotted(table)
    for key in entries.keys() & set(KEYS):
        raise InputError(f"{sweep.source}: {key} stands in {place}. Move it above the first [table].")
    if (source := entries.get("train.init_from")) and isinstance(source, str):
        entries["train.init_from"] = str(sweep.folder / Path(source).expanduser())
    for key in entries.keys() & set(OF_THE_SWEEP):
        raise InputError(
            f"{sweep.source}: {place} sets {key}, which the sweep chooses. Use `seeds` or `envs` at the top."
        )
    for key in entries.keys() & set(CODE_KEYS):
        entries[key] = _beside(sweep, entries[key])
    return Layer(f"{sweep.source}, {place}", entries)


def _beside(sweep: Description, reference: Any) -> Any:
    """A Python file is looked for from the sweep file's folder."""
    if not (isinstance(reference, str) and plugins.names_file(reference)):
        return reference
    path, _, name = reference.rpartition(":")
    return f"{sweep.folder / Path(path).expanduser()}:{name}"


def _names(sweep: Description, document: Mapping[str, Any], key: str, example: str) -> list[str]:
    given = document.get(key)
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise InputError(
            f'{sweep.source} needs a list of {key}, above its first [table], such as {key} = ["{example}"].'
        )
    return names


def _seeds(sweep: Description, given: Any) -> list[int]:
    if type(given) is int and given > MAX_RUNS:
        raise InputError(f"{sweep.source} asks for {given:,} seeds, and the limit is {MAX_RUNS:,} runs. Give fewer.")
    seeds = list(range(given)) if type(given) is int else given
    is_list = isinstance(seeds, list) and seeds and all(type(seed) is int and 0 <= seed < 2**31 for seed in seeds)
    if not is_list or len(set(seeds)) < len(seeds):
        raise InputError(
            f"{sweep.source}: seeds = {given!r:.60} cannot be used. Give a count, or a list of different seeds."
        )
    return seeds  # type: ignore[no-any-return]


def _text(sweep: Description, document: Mapping[str, Any], key: str) -> str:
    if not isinstance(document[key], str):
        raise InputError(f"{sweep.source}: {key} = {document[key]!r:.60} is no path. Put one in quotes.")
    return document[key]  # type: ignore[no-any-return]


def _table(sweep: Description, document: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := document.get(key, {}), dict):
        raise InputError(
            f"{sweep.source}: {key} = {table!r:.60} is no table. Give it a [heading], with settings below."
        )
    return table


def _folder_name(name: str) -> str:
    """Different names get different folders, whatever their characters."""
    plain = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", name).lstrip(".")[:LONGEST_NAME]
    is_faithful = plain == re.sub("[ /:]", "_", name)
    return plain if is_faithful else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
