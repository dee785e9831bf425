"""Arrays and a JSON header in one safetensors file, with a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from reverie.training.arrays import Arrays
from reverie.training.config import FORMAT
from reverie.training.settings import check_format

TRIM_BYTES = 4096  # larger arrays are stored without their trailing zeros, which is most of a young replay
SCAN_BYTES = 2**22
MAPPED_BYTES = 2**24
MAPPED_TYPES = {"U8": "u1", "I32": "<i4", "F32": "<f4"}


class Damaged(Exception):
    """The file is cut short, or its bytes have changed."""


class Archive(NamedTuple):
    arrays: Arrays
    header: dict[str, Any]


def write_archive(path: Path, archive: Archive, trim: bool = False) -> None:
    stored = {name: np.asarray(array, order="C") for name, array in archive.arrays.items()}
    shapes = {name: array.shape for name, array in stored.items() if trim and array.nbytes > TRIM_BYTES}
    stored |= {name: _without_zero_rows(stored[name]) for name in shapes}
    metadata = {
        "format": str(FORMAT),
        "header": json.dumps(archive.header),
        "shapes": json.dumps(shapes, sort_keys=True),
    }
    try:
        save_file(stored, path, metadata | {"checksum": _checksum(stored, metadata)})
    except SafetensorError as error:
        raise OSError(str(error)) from error


def read_archive(path: Path) -> Archive:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = _mapped_replays(path, metadata)
            arrays |= {name: file.get_tensor(name) for name in file.keys() if name not in arrays}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError, TypeError, KeyError) as error:
        raise Damaged(str(error)) from error
    if metadata.pop("checksum", None) != _checksum(arrays, metadata):
        raise Damaged("its checksum does not match")
    check_format(str(path), metadata["format"])
    for name, shape in json.loads(metadata["shapes"]).items():
        if len(arrays[name]) < shape[0]:
            whole = np.zeros(shape, arrays[name].dtype)
            whole[: len(arrays[name])] = arrays[name]
            arrays[name] = whole
    return Archive(arrays, json.loads(metadata["header"]))


def _mapped_replays(path: Path, metadata: dict[str, str]) -> dict[str, np.ndarray]:
    """Maps a checkpoint's largest arrays, so that a resume does not hold the replay in memory twice."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(size))
    mapped: dict[str, np.ndarray] = {}
    for name in json.loads(metadata.get("shapes", "{}")):
        (start, end), dtype = entries[name]["data_offsets"], MAPPED_TYPES.get(entries[name]["dtype"])
        if dtype and end - start > MAPPED_BYTES:
            mapped[name] = np.asarray(np.memmap(path, dtype, "c", 8 + size + start, tuple(entries[name]["shape"])))
    return mapped


def _without_zero_rows(array: np.ndarray) -> np.ndarray:
    rows = array.reshape(len(array), -1).view(np.uint8)
    end, stride = len(rows), max(1, SCAN_BYTES // rows.shape[1])
    while end > 0:
        start = max(0, end - stride)
        if rows[start:end].max():
            used = start + np.flatnonzero(rows[start:end].any(axis=1))[-1] + 1
            # Padding it again takes memory, which mapping a whole array does not.
            return array if array.nbytes > MAPPED_BYTES and used > len(array) / 4 else array[:used]
        end = start
    return array[:1]


def _checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
