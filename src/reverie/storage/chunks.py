"""Keeps large arrays as compressed chunks that are named by their content, so a save writes only what changed."""

import contextlib
import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
import zstandard

from reverie.errors import RunError
from reverie.storage.archive import Damaged
from reverie.threads import in_threads

CHUNK_BYTES = 2**22
DIGEST_BYTES = 16
LEVEL = 1
THREADS = 4  # hashing, compressing and waiting for the disk all release the interpreter's lock

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Chunked:
    """An array on disk. It is read only when asked, and can be read a chunk at a time."""

    store: "ChunkStore"
    shape: Shape
    dtype: np.dtype
    chunk_shape: Shape
    digests: tuple[bytes, ...]

    def chunks(self) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """Each chunk, after the region that it fills."""
        for region, digest in zip(_regions(self.shape, self.chunk_shape), self.digests, strict=True):
            shape = [side.stop - side.start for side in region]
            yield region, np.frombuffer(self.store.read(digest), self.dtype).reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype)
        for region, chunk in self.chunks():
            whole[region] = chunk
        return whole


class ChunkStore:
    """A folder of chunks. Each file starts with a hash of its name and its compressed bytes.

    That seal can be checked without decompressing, which is cheap enough to do whenever a chunk is used again.
    It also exposes a write that was cut short, so chunks need no renaming.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_large(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Chunked]:
        """Stores those of `arrays` that exceed one chunk, reading them in place."""
        stored: dict[str, Chunked] = {}
        distinct: dict[bytes, np.ndarray] = {}
        for name, array in arrays.items():
            if array.nbytes > CHUNK_BYTES:
                chunk_shape = _chunk_shape(array.shape, array.itemsize)
                chunks = [array[region] for region in _regions(array.shape, chunk_shape)]
                digests = tuple(in_threads(lambda chunk: xxhash.xxh3_128_digest(_bytes(chunk)), chunks, THREADS))
                stored[name] = Chunked(self, array.shape, array.dtype, chunk_shape, digests)
                distinct |= dict(zip(digests, chunks, strict=True))
        in_threads(lambda pair: self._write(*pair), distinct.items(), THREADS)
        return stored

    def check(self, digests: Collection[bytes]) -> None:
        for digest in digests:
            self._compressed(digest)

    def read(self, digest: bytes) -> bytes:
        try:
            return zstandard.decompress(self._compressed(digest))
        except Damaged as error:
            raise RunError(f"The checkpoint changed while it was being read ({error}). Resume again.") from None

    def files(self) -> set[Path]:
        return set(self.path.glob("*.chunk"))

    def file(self, digest: bytes) -> Path:
        return self.path / f"{digest.hex()}.chunk"

    def keep_only(self, files: set[Path]) -> None:
        for path in self.files() - files:
            path.unlink()

    def _write(self, digest: bytes, chunk: np.ndarray) -> None:
        with contextlib.suppress(Damaged):
            self._compressed(digest)
            return
        compressed = zstandard.compress(_bytes(chunk), LEVEL)
        self.path.mkdir(parents=True, exist_ok=True)
        path = self.file(digest)
        path.unlink(missing_ok=True)  # a backup may be a hard link to it
        with path.open("wb") as file:
            file.writelines((_seal(digest, compressed), compressed))
            file.flush()
            os.fsync(file.fileno())

    def _compressed(self, digest: bytes) -> memoryview:
        path = self.file(digest)
        try:
            data = memoryview(path.read_bytes())
        except OSError as error:
            raise Damaged(f"{self.path.name}/{path.name}: {error.strerror}") from error
        if data[:DIGEST_BYTES] != _seal(digest, data[DIGEST_BYTES:]):
            raise Damaged(f"the checksum of {self.path.name}/{path.name} does not match")
        return data[DIGEST_BYTES:]


def _chunk_shape(shape: Shape, itemsize: int) -> Shape:
    """The largest that fits `CHUNK_BYTES` and is contiguous in memory."""
    strides = (itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(min(length, max(1, CHUNK_BYTES // stride)) for length, stride in zip(shape, strides, strict=True))


def _regions(shape: Shape, chunk_shape: Shape) -> Iterator[tuple[slice, ...]]:
    sides = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, chunk_shape, strict=True)
    )
    return itertools.product(*sides)


def _bytes(chunk: np.ndarray) -> memoryview:
    return np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data


def _seal(digest: bytes, compressed: bytes | memoryview) -> bytes:
    seal = xxhash.xxh3_128(digest)
    seal.update(compressed)
    return seal.digest()
