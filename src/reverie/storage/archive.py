"""Arrays and a JSON header in one safetensors file, with a checksum."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from reverie.storage.arrays import Arrays
from reverie.storage.formats import FORMAT, Header, check_format, upgraded_archive, upgraded_header

TRIM_BYTES = 4096  # larger arrays are stored without their trailing zeros, which is most of a young replay
UNREADABLE = (SafetensorError, OSError, ValueError, TypeError, KeyError)


class Damaged(Exception):
    """The file is cut short, or its bytes have changed."""


class Archive(NamedTuple):
    arrays: Arrays  # a loaded checkpoint's largest are still on disk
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


def read_archive(path: Path, policies: Iterable[Header] = ()) -> Archive:
    """In the present format. For an old checkpoint, that takes the headers of its run's `policies`."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except UNREADABLE as error:
        raise Damaged(str(error)) from error
    if metadata.pop("checksum", None) != _checksum(arrays, metadata):
        raise Damaged("its checksum does not match")
    version, header = check_format(str(path), metadata["format"]), json.loads(metadata["header"])
    for name, shape in json.loads(metadata["shapes"]).items():
        if len(arrays[name]) < shape[0]:
            whole = np.zeros(shape, arrays[name].dtype)
            whole[: len(arrays[name])] = arrays[name]
            arrays[name] = whole
    return Archive(*upgraded_archive(arrays, header, version, policies))


def read_header(path: Path) -> Any:
    """Quick, because it skips the arrays and so the checksum."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
        return upgraded_header(json.loads(metadata["header"]), int(metadata["format"]))
    except UNREADABLE as error:
        raise Damaged(str(error)) from error


def _without_zero_rows(array: np.ndarray) -> np.ndarray:
    used = array.reshape(-1).view(np.uint8) != 0
    last = len(used) - 1 - int(used[::-1].argmax()) if used.any() else 0
    return array[: last // array[:1].nbytes + 1]


def _checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
