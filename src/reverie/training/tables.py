"""The CSV files of a run. They grow as it goes, and a resume takes them back to its checkpoint."""

import csv
import io
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from jaxtyping import Float

from reverie.errors import InputError, warn
from reverie.storage.folder import RunFolder, writing
from reverie.training.logs import as_text

Columns = Sequence[tuple[str, type]]

EPISODE_COLUMNS = {"seed": int, "step": int, "return": float, "length": int}
EVAL_COLUMNS = {"seed": int, "step": int, "seconds": float, "mean_return": float, "std_return": float, "episodes": int}


class Extent(NamedTuple):
    """What a checkpoint knows of a table."""

    rows: int = 0
    length: int = 0  # in bytes
    digest: str = ""  # of those


class Table:
    """Nothing is written before `open`."""

    def __init__(self, folder: RunFolder, path: Path, columns: Columns) -> None:
        self._folder, self.path, self._columns = folder, path, columns
        self._rows, self._length, self._hash = 0, 0, xxhash.xxh3_64()
        self._rewritten: bytes | None = self._heading()
        self._file: BinaryIO

    def rewind(self, saved: Extent, is_kept: Callable[[int, int], bool]) -> None:
        """Keeps the rows that the checkpoint had. In a file that was saved again, their seed and step tell which."""
        with writing(self.path):
            kept = self.path.read_bytes()[: saved.length] if self.path.exists() else b""
        if xxhash.xxh3_64_hexdigest(kept) == saved.digest and kept.startswith(self._heading()):
            self._rewritten, self._rows = None, saved.rows
            self._note(kept)
            return
        found = read_rows(self.path, self._columns) if self.path.exists() else ()
        rows = sorted((row for row in found if is_kept(row[0], row[1])), key=lambda row: (row[1], row[0]))
        if len(rows) < saved.rows:
            warn(
                f"{self.path} lacks {saved.rows - len(rows):,} of the rows that the run wrote. They cannot be restored."
            )
        self._rewritten, self._rows = self._heading() + _encoded(rows), len(rows)

    def open(self) -> None:
        if (content := self._rewritten) is not None:
            self._folder.write(self.path, lambda partial: partial.write_bytes(content))
            self._note(content)
            self._rewritten = None
        with writing(self.path):
            self._file = self.path.open("ab+")
            self._file.truncate(self._length)

    def append(self, rows: Sequence[Sequence[object]]) -> None:
        data = _encoded(rows)
        with writing(self.path):
            self._file.write(data)
            self._file.flush()
        self._rows += len(rows)
        self._note(data)

    def sync(self) -> Extent:
        """Puts the rows on the disk."""
        with writing(self.path):
            if not (self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))):
                self._reclaim_path()
            os.fsync(self._file.fileno())
        return Extent(self._rows, self._length, self._hash.hexdigest())

    def numbers(self, count: int) -> Float[np.ndarray, "rows count"]:
        """The first `count` columns of what has been written."""
        with writing(self.path):
            self._file.seek(0)
            return _numbers(self._file.read().split(b"\n")[1:-1], count)

    def close(self) -> None:
        self._file.close()

    def _reclaim_path(self) -> None:
        """A spreadsheet saves by putting a new file in the old one's place, which then misses all later rows."""

        def copy(partial: Path) -> None:
            with partial.open("wb") as target:
                self._file.seek(0)
                shutil.copyfileobj(self._file, target)

        self._folder.write(self.path, copy)
        self._file.close()
        self._file = self.path.open("ab+")

    def _heading(self) -> bytes:
        return _encoded([[as_text(name) for name, _ in self._columns]])

    def _note(self, data: bytes) -> None:
        self._length += len(data)
        self._hash.update(data)


def read_numbers(path: Path, columns: Columns, count: int) -> Float[np.ndarray, "rows count"]:
    """The first `count` columns, by rising step. NumPy is far faster, but reads only a file as the run wrote it."""
    lines = path.read_bytes().split(b"\n")
    if lines[0].decode(errors="replace") == ",".join(name for name, _ in columns) and not lines[-1]:
        table = _numbers(lines[1:-1], count)
    else:
        table = np.array([row[:count] for row in read_rows(path, columns)], float).reshape(-1, count)
    return table[np.argsort(table[:, 1], kind="stable")]


def _numbers(lines: list[bytes], count: int) -> Float[np.ndarray, "rows count"]:
    if not lines:
        return np.zeros((0, count))
    return np.loadtxt(lines, delimiter=",", quotechar='"', usecols=range(count), ndmin=2)


def read_rows(path: Path, columns: Columns) -> Iterator[list[Any]]:
    """The values under `columns`, which are all that the file may have, as the run or a spreadsheet saved them."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        lines = enumerate(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), 1)
        filled = [(number, cells) for number, cells in lines if any(map(str.strip, cells))]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not CSV text in UTF-8. Save it again as 'CSV UTF-8'.") from None
    if not filled:
        return
    places = _places(path, filled[0][1], [name for name, _ in columns])
    width = max(places) + 1
    # A kill can cut the last row short. That row is newer than any checkpoint.
    unfinished = None if text.endswith(("\n", "\r")) else filled[-1][0]
    for number, cells in filled[1:]:
        if number == unfinished and len(cells) < width:
            return
        cells += [""] * (width - len(cells))
        try:
            if any(map(str.strip, cells[width:])):
                raise ValueError("it has more cells than the heading")
            yield [_value(*column, cells[place], delimiter) for column, place in zip(columns, places, strict=True)]
        except ValueError as error:
            if number != unfinished:
                raise InputError(
                    f"{path}, line {number}: {error}. Save it again with plain numbers, or delete that row."
                ) from None


def _places(path: Path, heading: Sequence[str], names: Sequence[str]) -> list[int]:
    # A spreadsheet may drop the apostrophe that keeps a name from being a formula.
    found, wanted = ([name.strip().lstrip("'") for name in own] for own in (heading, names))
    if sorted(filter(None, found)) != sorted(filter(None, wanted)):
        raise InputError(
            f"{path} has the columns {', '.join(filter(None, found))}, but the run writes {', '.join(wanted)}. "
            "Keep your version under another name, and put these columns back."
        )
    places: list[int] = []
    for name in wanted:  # an info key may repeat the name of another column
        places.append(next(place for place, own in enumerate(found) if own == name and place not in places))
    return places


def _value(name: str, kind: type, cell: str, delimiter: str) -> object:
    if kind is str:
        return cell
    cell = cell.strip()
    try:
        if kind is int:
            return int(cell.removesuffix(".0"))  # 1.000 is refused: it may be one or a thousand
        # Where the comma marks decimals, spreadsheets put something else between cells.
        return float(cell if delimiter == "," else cell.replace(",", ".")) if cell else math.nan
    except ValueError:
        raise ValueError(f"{name} = {cell!r} is not a plain {'whole ' * (kind is int)}number") from None


def _encoded(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    cells = (["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue().encode()
