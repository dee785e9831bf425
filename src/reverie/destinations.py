"""Files that a command writes for the user: checked before the work, and whole or absent after it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from reverie.errors import InputError, RunError


def check_destination(path: Path, suffixes: Sequence[str], replace: bool = False) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"{path} is not the kind of file that is written here. End its name in {' or '.join(suffixes)}."
        )
    if path.is_dir() or (path.exists() and not replace):
        raise InputError(f"{path} exists already. Choose another name{'' if path.is_dir() else ', or add --replace'}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write to {folder}. Choose another place.")


def write_whole(path: Path, content: bytes) -> None:
    with drafted(path) as draft:
        draft.write_bytes(content)


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file of the same kind to write, which becomes `path` if nothing fails."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            draft = Path(folder).absolute() / f"draft{path.suffix.lower()}"
            yield draft
            draft.replace(path)
    except OSError as error:
        raise RunError(f"Could not write {path} ({error.strerror or error}). Free some space.") from error
