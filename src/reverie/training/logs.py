"""The CSV tables and TensorBoard events that grow as a run goes."""

import csv
import io
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import make_image

from reverie.errors import warn
from reverie.training.folder import writing


def as_text(name: str) -> str:
    """For a CSV file. A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.startswith(tuple("\t\r")) or name.lstrip().startswith(tuple("=+-@")) else name


class Table:
    """A CSV file that goes back to `length` bytes, so that a resume neither doubles nor loses a row."""

    def __init__(self, path: Path, columns: Sequence[str], length: int) -> None:
        with writing(path):
            self._path, self._file = path, path.open("ab")
            if self._file.tell() < length:
                warn(f"{path} is shorter than it was at the checkpoint. Its missing rows cannot be restored.")
                length = path.read_bytes().rfind(b"\n") + 1
            self._file.truncate(length)
            self._file.seek(length)
        if length == 0:
            self.append([list(map(as_text, columns))])

    def append(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        cells = (["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in row] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(cells)
        with writing(self._path):
            self._file.write(text.getvalue().encode())
            self._file.flush()

    def sync(self) -> int:
        """Puts the rows on the disk; returns their length."""
        with writing(self._path):
            os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()


class Events:
    """One seed's events. tensorboardX's own writer would keep a thread, a queue and a file open for each seed."""

    def __init__(self, folder: Path, step: int) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # Tells TensorBoard to forget what an earlier process logged beyond its last checkpoint.
        self._write(Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def add_pictures(self, step: int, pictures: Mapping[str, UInt8[np.ndarray, "height width 3"]]) -> None:
        values = [Summary.Value(tag=name, image=make_image(picture)) for name, picture in pictures.items()]
        self._write(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        data = event.SerializeToString()
        with writing(self._path), self._path.open("ab") as file:
            file.write(_with_checksum(len(data).to_bytes(8, "little")) + _with_checksum(data))


def _with_checksum(data: bytes) -> bytes:
    return data + int(masked_crc32c(data)).to_bytes(4, "little")
