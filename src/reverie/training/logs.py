"""The TensorBoard events that grow as a run goes, and names that are safe in a CSV file."""

import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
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


def read_scalars(folder: Path, names: Collection[str]) -> dict[str, Float[np.ndarray, "points 2"]]:
    """The steps and values that `Events` wrote under these names. A file is read as far as it is whole."""
    found: dict[str, dict[int, float]] = {name: {} for name in names}
    for path in sorted(folder.glob("events.out.tfevents.*")):
        for event in _events_in(path):
            if event.session_log.status == SessionLog.START:
                found = {name: {at: own[at] for at in own if at < event.step} for name, own in found.items()}
            for value in event.summary.value:
                if value.tag in found:
                    found[value.tag][event.step] = value.simple_value
    return {name: np.array(sorted(own.items())) for name, own in found.items() if own}


def _events_in(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        while (head := file.read(12)) == _with_checksum(head[:8]):
            if (record := file.read(int.from_bytes(head[:8], "little") + 4)) != _with_checksum(record[:-4]):
                return
            yield Event.FromString(record[:-4])
