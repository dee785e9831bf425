"""Keeps a run's two newest checkpoints.

Their large arrays go to two stores of chunks in turn. With one store they would share most of their files, and a
single damaged file would spoil both.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reverie.errors import InputError, RunError, warn
from reverie.spaces.observations import Spaces
from reverie.storage.archive import Archive, Damaged, read_archive, read_header, write_archive
from reverie.storage.chunks import DIGEST_BYTES, Chunked, ChunkStore
from reverie.storage.folder import RunFolder, writing


def save_checkpoint(folder: RunFolder, step: int, archive: Archive) -> None:
    path = folder.checkpoints / f"step-{step:010}.safetensors"
    others = [other for other in _newest_first(folder) if other != path]
    turn = _turn_after(others[0]) if others else 0
    store = _store(folder, turn)
    before = store.files()
    try:
        with writing(path):
            large = store.write_large(archive.arrays)
        folder.write(path, lambda partial: write_archive(partial, _listing(archive, large, turn), trim=True))
    except RunError:
        with contextlib.suppress(OSError):
            store.keep_only(before)  # gives a full disk its space back
        raise
    for old in others[1:]:
        with writing(old):
            old.unlink()
    with writing(store.path):
        store.keep_only({store.file(digest) for array in large.values() for digest in array.digests})


def load_checkpoint(folder: RunFolder) -> Archive | None:
    """The newest sound checkpoint; None for a run that was killed before it saved anything.

    Its large arrays are `Chunked`, and must be read before the next save.
    """
    damaged: dict[Path, str] = {}
    for path in _newest_first(folder):
        try:
            archive = _read(folder, path)
        except Damaged as error:
            damaged[path] = f"{path.name} is damaged ({error})"
            continue
        for newer, fault in damaged.items():
            with writing(newer):
                newer.replace(newer.with_suffix(".damaged"))  # or it would count as one of those kept
            warn(f"The checkpoint {fault}, and now ends in .damaged. Falling back to {path.name}.")
        if not damaged and (reached := _step_reached(folder)) > archive.header["step"]:
            warn(
                f"The run had reached step {reached:,}, but that checkpoint is missing. Falling back to {path.name}: "
                "the steps since then are done again, and their logs and policies are written anew."
            )
        return archive
    if damaged or _has_results(folder):
        from_policy = " from this one's policy with --init-from" if any(folder.policies.glob("*")) else ""
        raise InputError(
            f"{folder.checkpoints} holds no sound checkpoint{': ' if damaged else ''}{'; '.join(damaged.values())}. "
            "Starting again here would overwrite the run's results. "
            f"Restore a checkpoint from a backup, or start a new run{from_policy}."
        )
    return None


def stored_spaces(folder: RunFolder) -> Spaces | None:
    """How the run read its environment; None before its first checkpoint."""
    for path in _newest_first(folder):
        with contextlib.suppress(Damaged, LookupError, TypeError):  # `load_checkpoint` reports it
            return Spaces.from_json(read_header(path)["spaces"])
    return None


def _step_reached(folder: RunFolder) -> int:
    """The summary and the policies are written just after a checkpoint, so they are never ahead of it."""
    steps = [header.get("step") for header in (folder.read_summary(), *_last_policies(folder))]
    return max((step for step in steps if isinstance(step, int)), default=0)


def _last_policies(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """The headers of those that are sound."""
    for path in folder.policies.glob("*-last.safetensors"):
        with contextlib.suppress(Damaged):
            yield read_header(path)


def _has_results(folder: RunFolder) -> bool:
    """Before its first checkpoint, a run writes only its settings and the headings of its logs."""
    for table in (folder.episodes, folder.evals, folder.variants):
        with contextlib.suppress(FileNotFoundError), table.open(errors="replace") as file:
            if file.readline() and file.readline():
                return True
    return folder.policies.exists() or folder.summary.exists()


def _listing(archive: Archive, large: dict[str, Chunked], turn: int) -> Archive:
    """`archive` with the digests of its chunks in place of each large array."""
    digests, layouts = {}, {}
    for name, array in large.items():
        digests[name] = np.frombuffer(b"".join(array.digests), np.uint8).reshape(-1, DIGEST_BYTES)
        layouts[name] = {"shape": array.shape, "dtype": array.dtype.name, "chunk_shape": array.chunk_shape}
    return Archive({**archive.arrays, **digests}, archive.header | {"chunks": {"store": turn, "arrays": layouts}})


def _read(folder: RunFolder, path: Path) -> Archive:
    stored, header = read_archive(path, _last_policies(folder))
    arrays: dict[str, Any] = dict(stored)
    if chunks := header.pop("chunks", None):
        store = _store(folder, chunks["store"])
        for name, layout in chunks["arrays"].items():
            digests, dtype = tuple(row.tobytes() for row in arrays[name]), np.dtype(layout["dtype"])
            store.check(set(digests))
            arrays[name] = Chunked(store, tuple(layout["shape"]), dtype, tuple(layout["chunk_shape"]), digests)
    return Archive(arrays, header)


def _turn_after(path: Path) -> int:
    try:
        return int(read_header(path)["chunks"]["store"] == 0)
    except (Damaged, KeyError):
        return 0  # it needs no store, or is of no use


def _store(folder: RunFolder, turn: int) -> ChunkStore:
    return ChunkStore(folder.checkpoints / f"chunks-{turn:d}")


def _newest_first(folder: RunFolder) -> list[Path]:
    paths = folder.checkpoints.glob("step-*.safetensors")
    return sorted((path for path in paths if re.fullmatch(r"step-\d{10}", path.stem)), reverse=True)
