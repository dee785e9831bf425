"""The folder in which JAX keeps compiled programs.

JAX never replaces an entry, even one that a kill has torn. Its own size limit takes a lock for every read, and fails
on entries that were written without it.
"""

import contextlib
import os
from pathlib import Path

import zstandard

MAX_BYTES = 1_000_000_000


def cache_folder(threads: int) -> Path | None:
    """None if it cannot be written. XLA splits loops by the number of threads, which JAX leaves out of its keys."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reverie"
        folder = root / f"jax-{threads}"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    if not os.access(folder, os.W_OK):
        return None
    with contextlib.suppress(OSError):
        _drop_least_used(root)
        _drop_torn(folder)
    return folder


def _drop_least_used(root: Path) -> None:
    entries, total = _entries(root, "jax-*/*-cache"), 0
    for path in sorted(entries, key=lambda own: -max(entries[own].st_atime, entries[own].st_mtime)):
        total += entries[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _drop_torn(folder: Path) -> None:
    """Reads only the entries that are new since the last look. Each is one Zstandard frame."""
    stamp, entries = folder / ".checked", _entries(folder, "*-cache")
    since = stamp.stat().st_mtime_ns if stamp.exists() else 0
    for path in (own for own, status in entries.items() if status.st_mtime_ns >= since):
        try:
            zstandard.decompress(path.read_bytes())
        except (zstandard.ZstdError, MemoryError, FileNotFoundError):
            path.unlink(missing_ok=True)
    newest = max((status.st_mtime_ns for status in entries.values()), default=0)
    stamp.touch()
    os.utime(stamp, ns=(newest, newest))


def _entries(folder: Path, pattern: str) -> dict[Path, os.stat_result]:
    entries = {}
    for path in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):  # another process is tidying too
            entries[path] = path.stat()
    return entries
