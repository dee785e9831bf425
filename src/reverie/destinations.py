"""Where a command's output goes: files that end up whole or absent, and streams that may close at any time."""

import contextlib
import errno
import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reverie.errors import InputError, RunError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def as_path(given: object, wanted: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"This {type(given).__name__} is not a path. Give {wanted}.")
    return Path(given).expanduser()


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
        raise RunError(f"Could not write {path} ({error.strerror or error}). {remedy(error)}.") from error


def remedy(error: OSError) -> str:
    """For a write that failed. Some libraries keep only the system's words, and not its number."""
    is_full = error.errno in NO_ROOM or any(os.strerror(number) in str(error) for number in NO_ROOM)
    return "Free some space" if is_full else "Check that its folder exists and can be written to"


class _Stream(io.FileIO):
    """Its writes never raise, so that a `print`, even an environment's, cannot end a run."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self._error = error
            return len(data)

    def failure(self) -> OSError | None:
        """Why output was lost, unless its reader had gone."""
        with contextlib.suppress(ValueError):
            sys.stdout.flush()
        return self._error if self._error and self._error.errno in NO_ROOM else None


def guard_standard_streams() -> _Stream:
    """Makes stdout and stderr safe to write to, whatever becomes of them. Returns what lies under stdout."""
    # A descriptor that was closed would go to the next file opened, and libraries would print into that.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    out, err = _Stream(1, "w", closefd=False), _Stream(2, "w", closefd=False)
    is_prompt = out.isatty() or getattr(sys.stdout, "write_through", False)
    # TOML and JSON are UTF-8 in any locale, and a path goes out as the bytes that came in.
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(out), "utf-8", "surrogateescape", line_buffering=is_prompt)
    encoding = getattr(sys.stderr, "encoding", "utf-8")
    sys.stderr = io.TextIOWrapper(io.BufferedWriter(err), encoding, "backslashreplace", line_buffering=True)
    return out
