"""The TensorBoard events that grow as a run goes, and names that are safe in a CSV file."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import make_image

from reverie.storage.folder import writing


def as_text(name: str) -> str:
    """For a CSV file. A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.startswith(tuple("\t\r")) or name.lstrip().startswith(tuple("=+-@")) else name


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
