"""A policy file: an actor's arrays, with the settings and spaces that rebuild it.

People pass these files on, so they hold no local path and none of the text that only training reads.
"""

import contextlib
import dataclasses
import os
import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from reverie.config.layers import replace, settings_of, stack, value_of
from reverie.destinations import as_path
from reverie.errors import InputError
from reverie.settings.config import RunConfig
from reverie.settings.documents import document_layer, to_toml
from reverie.settings.policy_code import agent_code, for_acting, note_trained, with_trusted_code, without_folder
from reverie.settings.stored import read_config
from reverie.spaces.observations import Spaces
from reverie.storage.archive import Archive, Damaged, read_archive, write_archive
from reverie.storage.arrays import Arrays
from reverie.storage.folder import RunFolder

# Settings of free text that no agent sees. Any of them may hold a path, a key or a password.
_PRIVATE = [
    key
    for key, field in settings_of(RunConfig).items()
    if key.startswith(("env.", "data.", "train.", "eval.", "log."))
    and field.type in (str, tuple[str, ...], dict[str, Any])
]
_TRAINING_CODE = ("agent.loss_term", "optimiser.kind")


class SavedPolicy(NamedTuple):
    config: RunConfig
    spaces: Spaces
    arrays: Arrays
    step: int
    withheld: tuple[str, ...] = ()  # settings that the file lacks, and that no run folder around it gave back


def save_policy(folder: RunFolder, seed: int, which: str, preset: str, policy: SavedPolicy) -> None:
    note_trained(policy.config)
    public = _public(policy.config)
    keys = (*_PRIVATE, *_TRAINING_CODE, "agent.kwargs")
    withheld = [key for key in keys if value_of(public, key) != value_of(policy.config, key)]
    header = {
        "config": to_toml(preset, public),
        "withheld": withheld,
        "spaces": dataclasses.asdict(policy.spaces),
        "step": policy.step,
    }
    folder.write(folder.policy(seed, which), lambda partial: write_archive(partial, Archive(policy.arrays, header)))


def read_policy(run: str | os.PathLike[str], seed: int | None = None, which: str = "last") -> SavedPolicy:
    """From a run folder, by default its first seed's; or from a policy file. It imports nothing that either names."""
    path = as_path(run, "a Run, a run folder or a policy file")
    if path.is_file():
        config = _config_around(path)
    else:
        folder = RunFolder(run)
        config = read_config(folder)[1]
        path = _find(folder, config.seeds, seed, which)
    saved = _read(path)
    return saved if config is None else _completed(saved, config)


def open_policy(
    run: str | os.PathLike[str],
    seed: int | None,
    which: str,
    trust_code: bool,
    code_dir: str | os.PathLike[str] | None,
    may_render: bool = False,
) -> SavedPolicy:
    """A policy whose agent may be built from its own settings. With `may_render`, so may a pixel environment."""
    saved = read_policy(run, seed, which)
    if "agent.kwargs" in saved.withheld:
        raise InputError(f"{run} lacks the agent.kwargs that are local paths. Give the run's folder, which has them.")
    makes_env = may_render and saved.config.env.pixels
    return saved._replace(config=with_trusted_code(saved.config, run, trust_code, code_dir, makes_env))


def is_policy_of(path: Path, config: RunConfig) -> bool:
    """Whether the file and its folder both record `config`, with which this process is resuming the run."""
    note_trained(config)  # so that a run loads after a resume, whether or not steps were left
    return _public(_read(path).config) == _public(config) and _config_around(path) == config


def _read(path: Path) -> SavedPolicy:
    try:
        arrays, header = read_archive(path)
    except Damaged as error:
        raise InputError(f"{path} is damaged or not a policy ({error}). `reverie resume` writes it again.") from None
    if "config" not in header:
        raise InputError(f"{path} is a checkpoint, not a policy. Give the run's folder.")
    config = stack(RunConfig, [document_layer(str(path), tomllib.loads(header["config"]))])
    spaces = Spaces.from_json(header["spaces"])
    return SavedPolicy(config, spaces, arrays, header["step"], tuple(header.get("withheld", ())))


def _public(config: RunConfig) -> RunConfig:
    public = {key: value_of(RunConfig(), key) for key in _PRIVATE}
    if ":" not in config.env.id:  # a registered id, which export needs for the size of a rendered frame
        del public["env.id"]
    public["agent.kwargs"] = {name: value for name, value in config.agent.kwargs.items() if not _holds_path(value)}
    return replace(for_acting(config), public | {key: without_folder(name) for key, name in agent_code(config).items()})


def _holds_path(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_path, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (value.startswith(("/", "~")) or PureWindowsPath(value).is_absolute())


def _completed(saved: SavedPolicy, run: RunConfig) -> SavedPolicy:
    """With what the file leaves out taken from its run's settings."""
    known = {key: value_of(run, key) for key in (*_PRIVATE, *(set(_TRAINING_CODE) & set(saved.withheld)))}
    if "agent.kwargs" in saved.withheld:
        known["agent.kwargs"] = run.agent.kwargs | saved.config.agent.kwargs
    for key, name in agent_code(saved.config).items():
        if value_of(run, key).endswith(f":{name.rpartition(':')[2]}"):  # the same class, wherever it now is
            known[key] = value_of(run, key)
    return saved._replace(config=replace(saved.config, known), withheld=())


def _config_around(path: Path) -> RunConfig | None:
    """The settings of the run among whose policies this file lies."""
    folder = RunFolder(path.absolute().parent.parent)
    if path.absolute().parent == folder.policies:
        with contextlib.suppress(InputError):
            return read_config(folder)[1]
    return None


def _find(folder: RunFolder, seeds: range, seed: Any, which: str) -> Path:
    if which not in ("last", "best"):
        raise InputError(f"which = {which!r} names no policy. Use 'last' or 'best'.")
    if seed is not None and seed not in seeds:
        raise InputError(f"{folder.path} has no seed {seed}. Choose from {seeds[0]} to {seeds[-1]}.")
    path = folder.policy(seeds[0] if seed is None else seed, which)
    if not path.exists():
        advice = "It needs an evaluation; use 'last'." if which == "best" else "`reverie resume` writes it."
        raise InputError(f"{folder.path} has no {which} policy. {advice}")
    return path
