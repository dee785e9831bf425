"""Finds run folders, and reads what a report needs of each seed."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.config.layers import flat
from reverie.errors import InputError, describe
from reverie.evaluation.baselines import RANDOM
from reverie.settings.config import RETURN_WINDOW
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder
from reverie.training.logs import read_scalars
from reverie.training.tables import EPISODE_COLUMNS, EVAL_COLUMNS, read_numbers

SLICES = 50  # of a run, in each of which training returns are averaged
DIAGNOSTICS = {"loss": "loss", "mean_q": "value", "action_entropy": "entropy of the actions"}

Curve = Float[np.ndarray, "points 3"]  # step, seconds, return


class SeedRun(NamedTuple):
    folder: Path
    name: str  # its label, or else its preset
    settings: dict[str, Any]
    seed: int
    score: float | None  # None until the run has ended
    is_evaluated: bool
    steps: int  # of the environment, with those that Dyna plays to imagine from
    seconds: float
    curve: Curve
    first_return: float  # the mean of its first training episodes; infinite if there are none
    code: dict[str, str]  # the digests of the user's code, by setting
    is_code_edited: bool
    factory: str  # the name of an environment that only a script knows
    baselines: dict[str, float]  # mean returns
    metrics: dict[str, Float[np.ndarray, "points 2"]]  # of DIAGNOSTICS, by step


def read_runs(folders: Sequence[Path], curves: str, skipped: list[str]) -> list[SeedRun]:
    """What cannot be read is named in `skipped`."""
    found: dict[Path, Path] = {}
    for given in folders:
        inside = list(_run_folders(given.expanduser(), skipped))
        found |= {folder.resolve(): folder for folder in inside}
        if not inside:
            skipped.append(f"Skipped {given}: {'it holds no run' if given.is_dir() else 'it is not a folder'}.")
    runs: list[SeedRun] = []
    for folder in found.values():
        try:
            runs += list(_seeds(folder, curves))
        except InputError as error:
            skipped.append(f"Skipped {folder}: {error}")
        except (OSError, ValueError, LookupError, TypeError) as error:
            skipped.append(f"Skipped {folder}: its files are damaged ({describe(error)}).")
    return runs


def _run_folders(folder: Path, skipped: list[str]) -> Iterator[Path]:
    try:
        if (folder / "config.toml").is_file() and _is_a_runs(folder / "config.toml"):
            yield folder
            return
        children = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    except OSError:
        return
    # A link may lead back up, so only one straight to a run is followed.
    children = [child for child in children if not child.is_symlink() or (child / "config.toml").exists()]
    inside = {child: list(_run_folders(child, skipped)) for child in children}
    if any(inside.values()):
        skipped += [f"Skipped {child}: it holds no run." for child, runs in inside.items() if not runs]
    for runs in inside.values():
        yield from runs


def _is_a_runs(config: Path) -> bool:
    """A project's own config.toml may lie above its runs."""
    return (config.parent / "summary.json").exists() or bool(re.search(rb"(?m)^format *=", config.read_bytes()))


def _seeds(path: Path, curves: str) -> Iterator[SeedRun]:
    folder = RunFolder(path)
    preset, config = read_config(folder)
    if not folder.summary.exists():
        raise InputError("it has not started.")
    summary, settings = json.loads(folder.summary.read_bytes()), flat(config)
    steps, seconds = int(summary["steps"]), float(summary["wall_seconds"])
    settings["train.steps"] = steps if summary["status"] == "finished" else config.train.steps
    has_ended = summary["status"] in ("finished", "solved", "stopped")
    played = int(summary.get("environment_steps", steps))
    code, factory = dict(summary.get("code") or {}), str(summary.get("factory") or "")
    if factory and config.env.id:  # two scripts may register the same id
        code["env.id"] = factory.rpartition(" ")[2]
    origin = code, bool(summary.get("code_edited")), factory
    episodes = read_numbers(
        folder.episodes, [*EPISODE_COLUMNS.items(), *((key, float) for key in config.log.info_keys)], 3
    )
    evals = read_numbers(folder.evals, [*EVAL_COLUMNS.items()], 4)
    played_baselines = folder.read_baselines()
    for entry in summary["seeds"]:
        own, evaluated = (table[(table[:, 0] == entry["seed"]) & (table[:, 1] <= steps)] for table in (episodes, evals))
        score = entry["eval_return"]
        if score is None and len(own):
            score = own[-RETURN_WINDOW:, 2].mean()
        # Time passes evenly between evaluations. Before the first, what was not training was the start.
        clock = np.vstack([(0, 0), evaluated[evaluated[:, 1] < steps, 1:3], (steps, seconds)])
        clock[0, 1] = max(0, clock[1, 1] - summary["training_seconds"] * clock[1, 0] / max(steps, 1))
        curve = evaluated[:, 1:4] if curves == "evaluation" else _sliced(own[:, 1], own[:, 2], steps, clock)
        curve = curve * (played / max(steps, 1), 1, 1)
        final = float(score) if has_ended and score is not None else None
        is_evaluated = entry["eval_return"] is not None
        first = float(own[:RETURN_WINDOW, 2].mean()) if len(own) else np.inf
        name = config.log.label or preset
        random = (entry.get("verdict") or {}).get("random") if is_evaluated else None
        baselines = ({RANDOM: float(random["mean"])} if random else {}) | played_baselines
        metrics = read_scalars(folder.tensorboard / f"seed-{entry['seed']}", DIAGNOSTICS)
        yield SeedRun(
            path,
            name,
            settings,
            entry["seed"],
            final,
            is_evaluated,
            played,
            seconds,
            curve,
            first,
            *origin,
            baselines,
            metrics,
        )


def _sliced(ends: np.ndarray, returns: np.ndarray, steps: int, clock: np.ndarray) -> Curve:
    slices = np.ceil(ends * SLICES / max(steps, 1)).astype(int)
    counts = np.bincount(slices)
    filled = np.flatnonzero(counts)
    at = filled * steps / SLICES
    return np.stack([at, np.interp(at, *clock.T), np.bincount(slices, returns)[filled] / counts[filled]], axis=1)
