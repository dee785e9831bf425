"""Opens a log: a file, a Minari dataset, a data frame, or arrays."""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reverie.data.config import DataConfig
from reverie.data.raw import RawLog
from reverie.data.roles import is_heading
from reverie.errors import InputError, describe, require

if TYPE_CHECKING:
    import pyarrow as pa

HEAD_LINES = 50  # among which a CSV file's heading is looked for
BLOCK_BYTES, BLOCK_ROWS = 2**22, 2**16
_KINDS = "a CSV or Parquet file, a Minari dataset, a data frame, or a dict of arrays"


def read_log(source: Any, config: DataConfig) -> RawLog:
    require("Reading a log", "data", "pyarrow", "minari")
    import pyarrow as pa

    from reverie.data import arrays, datasets
    from reverie.data.tables import Table, read_table

    if (dataset := datasets.as_dataset(source)) is not None:
        return datasets.read_dataset(dataset)
    if isinstance(source, Mapping) and arrays.holds_arrays(source):
        return arrays.read_arrays(source, config)
    is_file = isinstance(source, str | os.PathLike)
    name = str(source) if is_file else "the table"
    try:
        if not is_file:
            table = pa.table(source)
            return read_table(Table(name, table.column_names, iter(table.to_batches(BLOCK_ROWS))), config)
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {path}. Give {_KINDS}.")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError(f"{path} is a spreadsheet. Save its sheet as 'CSV UTF-8', and give that.")
        if path.suffix.lower() in (".parquet", ".pq"):
            from pyarrow.parquet import ParquetFile

            with ParquetFile(path) as file:
                return read_table(Table(name, file.schema_arrow.names, file.iter_batches(BLOCK_ROWS)), config)
        with path.open("rb") as text:
            line, delimiter, names = _heading(name, text, config)
            return read_table(Table(name, names, _blocks(name, text, delimiter, len(names)), line, delimiter), config)
    except InputError:
        raise
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        advice = "Save it as 'CSV UTF-8'." if "utf" in str(error).lower() else f"Give {_KINDS}."
        raise InputError(f"Could not read {name} ({describe(error):.300}). {advice}") from None


def _heading(name: str, file: io.BufferedReader, config: DataConfig) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the names. The file is left at the line after it."""
    lines, first = file.read(BLOCK_BYTES).splitlines(keepends=True)[:HEAD_LINES], list[str]()
    for number, line in enumerate(lines, 1):
        rows = {own: next(csv.reader([line.decode("utf-8-sig")], delimiter=own), []) for own in ",;\t|"}
        delimiter = max(rows, key=lambda own: (is_heading(rows[own], config), len(rows[own])))
        if is_heading(rows[delimiter], config):
            file.seek(sum(map(len, lines[:number])))
            return number, delimiter, rows[delimiter]
        first = max(first, rows[delimiter], key=len)
    raise InputError(
        f"{name} has no heading with the columns action and reward{f'; it has {first!r:.200}' * bool(first)}. "
        "Add one, or name your own with --data.action and --data.reward."
    )


def _blocks(name: str, file: io.BufferedReader, delimiter: str, width: int) -> Iterator["pa.RecordBatch"]:
    """Every cell as text, and every line as a row, so that messages can count lines."""
    import pyarrow as pa
    import pyarrow.csv

    ragged: list[Any] = []

    def judge(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f' \t"{delimiter}') else "skip"

    if not file.peek(1):
        return
    names = list(map(str, range(width)))
    try:
        yield from pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not (ragged and "Expected" in str(error)):
            raise
        raise InputError(
            f"{name} has a line of {ragged[-1].actual_columns} cells under a heading of {width}: "
            f"{ragged[-1].text!r:.120}. Mend or delete it. A number with a decimal comma needs ; between cells."
        ) from None
