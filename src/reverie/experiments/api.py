"""`reverie.sweep` and `reverie.tune`."""

import os
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.config.layers import Layer, dotted, read_layers
from reverie.destinations import as_path
from reverie.envs.names.resolving import Factory, resolve_env
from reverie.errors import InputError, RunError, require
from reverie.experiments import sweeping
from reverie.experiments.sweep_file import Description, read_description
from reverie.settings.config import RunConfig
from reverie.settings.objects import with_references
from reverie.settings.provenance import CODE_KEYS
from reverie.training.arguments import PathLike, config_path, user_layers
from reverie.training.display import speaker
from reverie.training.run import Run
from reverie.wording import readable

MOST_CONFIRMING = 1000
_FOLDER = "a folder as `out`"

Envs = str | Factory | Sequence[str | Factory] | Mapping[str, str | Factory]


def sweep(
    presets: PathLike | Sequence[str],
    envs: Envs | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    steps: int | None = None,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    cases: Mapping[str, Mapping[str, Any]] | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    progress: bool | None = None,
) -> list[Run]:
    """Trains every combination of presets, environments, cases, grid values and seeds. Called again, it continues.

    `grid` maps settings to lists of values, and `cases` maps names to settings. A dict of `envs` names their folders.
    A sweep file may stand in place of `presets`, and then gives all of those.
    """
    say = speaker(True if dry_run and progress is None else progress)  # the list is all that a dry run gives
    given = {"seeds": seeds, "steps": steps, "config": config, "overrides": overrides}
    given = {key: value for key, value in (given | {"grid": grid, "cases": cases}).items() if value is not None}
    _check_count("workers", 1 if workers is None else workers)
    if ray is not None and workers is not None:
        raise InputError("--workers is for this machine, and a cluster gives each run one of its cores. Leave it out.")
    if envs is not None:
        description = _described(presets, envs, given)
        name = "-".join(["sweep", *description.document["presets"], *description.document["envs"]])
    elif isinstance(presets, os.PathLike) or (isinstance(presets, str) and presets.lower().endswith(".toml")):
        if given:
            raise InputError(
                f"`{next(iter(given))}` belongs in the sweep file. Put it there, or give presets and envs."
            )
        description, name = read_description(Path(presets).expanduser()), Path(presets).stem
    else:
        raise InputError('A sweep needs environments. Give them after the presets, as in sweep(["dqn"], [make_env]).')
    folder = as_path(out, _FOLDER) if out is not None else Path("runs") / (name if envs is None else _plain(name))
    results = sweeping.sweep(description, folder, workers, ray, say, dry_run)
    if failures := [f"Failed: {path}: {own.error}" for path, own in results.items() if own.status == "failed"]:
        summary = f"{len(failures)} of {len(results)} runs failed. The same command tries them again."
        raise RunError("\n".join([summary, *failures]))
    return list(map(Run.open, results))


@dataclass(frozen=True, repr=False)
class Tuning:
    """`config` is a file of the best settings, for `reverie.train`. `tuned` and `untuned` are runs on fresh seeds."""

    config: Path
    settings: dict[str, Any]
    score: float
    trial: int
    tuned: list[Run]
    untuned: list[Run]

    def __repr__(self) -> str:
        lines, means = [f"Trial {self.trial} is the best, with {readable(self.score, 5)}:"], []
        lines += [f"  {key} = {value}" for key, value in self.settings.items()]
        for name, runs in (("tuned", self.tuned), ("untuned", self.untuned)) if self.tuned else ():
            scores = [score for run in runs for score in run.eval_returns.values()]
            means.append(statistics.fmean(scores))
            each = ", ".join(map(readable, scores))
            lines.append(f"On {len(runs)} fresh seed(s), {name}: mean {readable(means[-1], 5)} ({each})")
        if means and not means[0] > means[1]:
            lines.append("The winner is not ahead on fresh seeds. More trials or seeds may find one that is.")
        return "\n".join(lines)


def tune(
    preset: str,
    env: str | Factory,
    *,
    trials: int = 30,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    confirm: int = 5,
    space: PathLike | Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    storage: str | None = None,
    study: str = "reverie",
    progress: bool | None = None,
) -> Tuning:
    """Searches for better settings, and checks them on `confirm` fresh seeds. Called again, it continues.

    `space` maps settings to lists of choices or to ranges. A setting in `overrides` is not searched.
    """
    layers = user_layers(config, overrides, {"train.steps": steps, "train.seed": seed, "train.seeds": seeds})
    options = {"space": space, "workers": workers, "storage": storage, "name": study, "address": ray}
    return tune_with(preset, env, layers, layers[-2], out, trials, confirm, progress, **options)


def tune_with(
    preset: str,
    env: str | Factory,
    layers: Sequence[Layer],
    fixed: Layer,
    out: PathLike | None,
    trials: int,
    confirm: int,
    progress: bool | None,
    **options: Any,
) -> Tuning:
    """The settings of `fixed` are not searched. `options` are further fields of a `Request`."""
    require("Tuning", "tune", "optuna")
    from reverie.experiments import tuning

    _check_count("trials", trials)
    _check_count("confirm", confirm, 0, MOST_CONFIRMING)
    _check_count("workers", 1 if options["workers"] is None else options["workers"])
    if isinstance(space := options["space"], Mapping):
        options["space"] = _choices(space)
    name = env.rpartition(":")[2] if isinstance(env, str) else resolve_env(env).name
    folder = Path("runs") / _plain(f"tune-{preset}-{name}") if out is None else as_path(out, _FOLDER)
    keys = {*read_layers(RunConfig, [fixed]), *map(str.lower, dotted(fixed.entries))}
    winner = tuning.tune(
        preset, env, layers, keys, tuning.Request(folder, trials, confirm, **options), speaker(progress)
    )
    for label, results in winner.confirmed.items():
        for failure in (result for result in results.values() if result.score is None):
            raise RunError(f"A run of the {label} settings failed on a fresh seed: {failure.error}")
    runs = (list(map(Run.open, results)) for results in winner.confirmed.values())
    return Tuning(folder / winner.file.name, winner.settings, winner.score, winner.number, *runs)


def _described(presets: Any, envs: Any, given: dict[str, Any]) -> Description:
    """As a sweep file would say it."""
    if not isinstance(envs, Mapping):
        listed = envs if isinstance(envs, list | tuple) else [envs]
        envs = {own if isinstance(own, str) else resolve_env(own).name.strip("<>"): own for own in listed}
        if len(envs) < len(listed):
            raise InputError('Two of `envs` have the same name. Give a dict, such as {"small": make, "large": other}.')
    for key in given.keys() & {"overrides", "grid", "cases"}:
        if not isinstance(given[key], Mapping):
            raise InputError(f"`{key}` is a {type(given[key]).__name__}. Give a dict.")
    document = given | {"presets": [presets] if isinstance(presets, str) else _listed(presets), "envs": list(envs)}
    document |= {"settings": _referenced(document.pop("overrides", {})), "grid": _choices(given.get("grid", {}))}
    document["cases"] = {str(name): _referenced(own) for name, own in given.get("cases", {}).items()}
    document["seeds"] = _listed(given.get("seeds", 1))
    document |= {"config": str(config_path(given["config"]))} if "config" in given else {}
    return Description("reverie.sweep", Path(), document, dict(envs))


def _referenced(settings: Any) -> Any:
    return dict(with_references([Layer("", settings)])[0].entries) if isinstance(settings, Mapping) else settings


def _choices(table: Mapping[str, Any]) -> dict[str, Any]:
    """With lists for any sequences, and references for objects."""
    choices = {key: _choices(own) if isinstance(own, Mapping) else _listed(own) for key, own in table.items()}
    for key in choices.keys() & set(CODE_KEYS):
        if isinstance(choices[key], list):
            choices[key] = [_referenced({key: own})[key] for own in choices[key]]
    return choices


def _listed(values: Any) -> Any:
    if hasattr(values, "tolist"):
        return values.tolist()
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else values


def _check_count(name: str, count: Any, low: int = 1, high: int | None = None) -> None:
    if type(count) is not int or not low <= count <= (high or count):
        limits = f"from {low} to {high:,}" if high else f"of at least {low}"
        raise InputError(f"{name} = {count!r:.60} cannot be used. Give a whole number {limits}.")


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:120]
