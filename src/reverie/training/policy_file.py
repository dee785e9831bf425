"""A policy file: an actor's arrays, with the settings and spaces that rebuild it."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from reverie.config.layers import stack
from reverie.errors import InputError
from reverie.spaces.observations import Spaces
from reverie.training.archive import Archive, Damaged, read_archive, write_archive
from reverie.training.arrays import Arrays
from reverie.training.config import RunConfig
from reverie.training.folder import RunFolder
from reverie.training.settings import document_layer, to_toml


class SavedPolicy(NamedTuple):
    config: RunConfig
    spaces: Spaces
    arrays: Arrays
    step: int


def save_policy(folder: RunFolder, seed: int, which: str, preset: str, policy: SavedPolicy) -> None:
    header = {
        "config": to_toml(preset, policy.config),
        "spaces": dataclasses.asdict(policy.spaces),
        "step": policy.step,
    }
    folder.write(folder.policy(seed, which), lambda partial: write_archive(partial, Archive(policy.arrays, header)))


def read_policy(run: str | os.PathLike[str], seed: int | None = None, which: str = "last") -> SavedPolicy:
    """From a run folder, by default its first seed's; or from a policy file."""
    path = Path(run).expanduser()
    if not path.is_file():
        path = _find(RunFolder(run), seed, which)
    try:
        arrays, header = read_archive(path)
    except Damaged as error:
        raise InputError(f"{path} is damaged or not a policy ({error}). `reverie resume` writes it again.") from None
    if "config" not in header:
        raise InputError(f"{path} is a checkpoint, not a policy. Give the run's folder.")
    config = stack(RunConfig, [document_layer(str(path), tomllib.loads(header["config"]))])
    return SavedPolicy(config, Spaces.from_json(header["spaces"]), arrays, header["step"])


def is_policy_of(path: Path, config: RunConfig) -> bool:
    return read_policy(path).config == config


def _find(folder: RunFolder, seed: Any, which: str) -> Path:
    if which not in ("last", "best"):
        raise InputError(f"which = {which!r} names no policy. Use 'last' or 'best'.")
    seeds = folder.read_config()[1].seeds
    if seed is not None and seed not in seeds:
        raise InputError(f"{folder.path} has no seed {seed}. Choose from {seeds[0]} to {seeds[-1]}.")
    path = folder.policy(seeds[0] if seed is None else seed, which)
    if not path.exists():
        advice = "It needs an evaluation; use 'last'." if which == "best" else "`reverie resume` writes it."
        raise InputError(f"{folder.path} has no {which} policy. {advice}")
    return path
