"""Follows the files that a run's settings name, when they were copied or moved together with its folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reverie import plugins
from reverie.config.layers import replace, value_of
from reverie.errors import warn
from reverie.settings.config import RunConfig
from reverie.settings.provenance import CODE_KEYS, code_digests


class _Reference(NamedTuple):
    key: str
    base: Path  # the folder in which it was found
    rest: str  # what follows that folder in the setting
    files: tuple[str, ...]  # a folder that holds one of these can stand in for `base`

    def is_in(self, base: Path) -> bool:
        return any(os.path.exists(base / file) for file in self.files)  # noqa: PTH110  # False where access is denied


def relocated(config: RunConfig, folder: Path, origin: Path | None, trained_code: object) -> RunConfig:
    """`origin` is where `folder` was when the settings were written, and `trained_code` the run's `code_digests`."""
    if folder == origin or plugins.MIRROR in os.environ:
        return config
    changes, rivals = {}, []
    for reference in _references(config):
        bases = [folder / os.path.relpath(reference.base, origin)] if origin else _likely_bases(reference, folder)
        base = next((own.resolve() for own in bases if reference.is_in(own.resolve())), reference.base)
        if base != reference.base:
            changes[reference.key] = str(base / reference.rest)
            if reference.is_in(reference.base):
                rivals.append(reference.key)
    moved = replace(config, changes)
    # The run has left its code behind, so what lies beside it now may only share the name.
    if origin and rivals and not os.path.exists(origin) and code_digests(moved) != trained_code:  # noqa: PTH110
        key = rivals[0]
        warn(
            f"{folder} was moved, and still uses {value_of(config, key)}. "
            f"If you mean {changes[key]}, which differs from what it was trained with, set {key} in its config.toml."
        )
        return replace(config, {key: value for key, value in changes.items() if key not in rivals})
    return moved


def _references(config: RunConfig) -> Iterator[_Reference]:
    for key in ("env.id", *CODE_KEYS):
        file, _, name = value_of(config, key).rpartition(":")
        if file.endswith(".py") and (path := Path(file)).is_absolute():
            yield _Reference(key, path.parent, f"{path.name}:{name}", (path.name,))
    if (path := Path(config.env.search_path)).is_absolute():
        module = config.env.id.rpartition(":")[0].replace(".", "/")
        yield _Reference("env.search_path", path, "", (f"{module}.py", f"{module}/__init__.py"))
    if (path := Path(config.train.init_from)).is_absolute():
        file = path.name if path.suffix == ".safetensors" else f"{path.name}/policies"
        yield _Reference("train.init_from", path.parent, path.name, (file,))


def _likely_bases(reference: _Reference, folder: Path) -> Iterator[Path]:
    """With no origin on record: the files are gone from their place, or the same run still lies beside them."""
    is_gone = not reference.is_in(reference.base)
    for project in folder.parents:
        for before in reversed((reference.base, *reference.base.parents)):
            if is_gone or (before != project and _is_same_run(folder, before / folder.relative_to(project))):
                yield project / reference.base.relative_to(before)


def _is_same_run(one: Path, other: Path) -> bool:
    """An event file is named after the microsecond at which it was made."""
    try:
        ours, theirs = ({path.name for path in own.glob("tensorboard/*/events.*")} for own in (one, other))
        return bool(ours & theirs) or (one / "config.toml").read_bytes() == (other / "config.toml").read_bytes()
    except OSError:
        return False
