"""Reads a table with a row for each step, a block of rows at a time."""

import collections
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from reverie.data import cells
from reverie.data.config import DataConfig
from reverie.data.raw import Choices, RawLog
from reverie.data.roles import IGNORED, LATER, Roles, roles_of
from reverie.errors import InputError
from reverie.spaces.describe import LARGE
from reverie.spaces.observations import MAX_MAGNITUDE

MIN_INDEX_ROWS = 50  # fewer may rise by chance
MIN_ENDS = 5
LISTED = 12
_WORD = re.compile(r"yes|no|y|n|0\d+|\d{16,}")  # as actions, these would not come back as they were written


class Table(NamedTuple):
    name: str
    heading: list[str]
    blocks: Iterator[pa.RecordBatch]
    heading_line: int | None = None  # of a text file. Rows in memory count from 0.
    delimiter: str = ","


class Block(NamedTuple):
    columns: list[pa.Array]
    lines: Int[np.ndarray, " rows"]


def read_table(table: Table, config: DataConfig, needs_observation: bool = True) -> RawLog:
    blocks = _filled_blocks(table)
    if (first := next(blocks, None)) is None:
        raise InputError(f"{table.name} has no rows. Give a log with a row for each step.")
    reader = _Reader(table, first, config, needs_observation)
    for block in itertools.chain([first], blocks):
        reader.add(block)
    return reader.log()


def _filled_blocks(table: Table) -> Iterator[Block]:
    """Without empty rows, and with a column for each number of a cell that holds a list."""
    line, names = 0 if table.heading_line is None else table.heading_line + 1, list(table.heading)
    for batch in table.blocks:
        columns, heading = [], []
        for name, column in zip(names, batch.columns, strict=True):
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            column = column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
            is_list = "list" in str(column.type) and len(column)
            count = pc.max(pc.list_value_length(column)).as_py() if is_list else 0
            columns += [pc.list_element(column, index) for index in range(count)] or [column]
            heading += [f"{name}[{index}]" for index in range(count)] or [name.strip()]
        table.heading[:] = heading
        _refuse_open_quote(table, columns, line)
        lines, is_empty = np.arange(line, line + len(batch), dtype=np.int32), np.ones(len(batch), bool)
        for column in itertools.takewhile(lambda _: is_empty.any(), columns):  # noqa: B023
            is_empty &= cells.is_empty(column)
        line += len(batch)
        if not is_empty.all():
            yield Block([own.filter(~is_empty) for own in columns] if is_empty.any() else columns, lines[~is_empty])


def _refuse_open_quote(table: Table, columns: Sequence[pa.Array], line: int) -> None:
    """A quote that is never closed swallows the rows after it."""
    for name, column in zip(table.heading, columns, strict=True) if table.heading_line else ():
        if pc.any(has_break := pc.match_substring(column, "\n")).as_py():
            holds_row = pc.greater_equal(pc.count_substring(column, table.delimiter), len(columns) - 1)
            if (row := pc.index(pc.and_(has_break, holds_row), True).as_py()) >= 0:
                raise InputError(
                    f"{table.name}, line {line + row}, column {name}: a quote is not closed. Close or delete it."
                )


class _Reader:
    """The first block decides which columns are numbers."""

    def __init__(self, table: Table, first: Block, config: DataConfig, needs_observation: bool) -> None:
        self._table, self._names = table, list(table.heading)
        self._roles: Roles = roles_of(table.name, self._names, config)
        self._has_commas = table.delimiter != ","
        self._marks: dict[str, str] = {}  # a column in which each decimal mark was seen
        self._is_mark_sure = False
        self._observed = [own for own in self._roles.rest if config.observation or self._is_input(own, first)]
        if needs_observation and not self._observed:
            raise InputError(
                f"{table.name} has no column of numbers to observe ({'; '.join(self._left_out()):.300}). Add some, or "
                "name them with --data.observation. Give a category as a column of 0 and 1 for each of its values."
            )
        self._has_successors = self._checked_successors()
        is_large = any((np.abs(self._raw(own, first)) >= LARGE).any() for own in self._observed)
        self._dtype = np.float64 if is_large else np.float32
        clock = self._roles.clock
        self._clock = clock if clock is not None and np.isfinite(self._raw(clock, first)).all() else None
        self._falling = self._falling_time(first)
        if "episode" not in self._roles.single and not self._has_successors:
            self._refuse_interleaved(first)
        self._parts: dict[str | int, list] = collections.defaultdict(list)  # type: ignore[type-arg]

    def add(self, block: Block) -> None:
        roles, parts = self._roles, self._parts
        parts["lines"].append(block.lines)
        parts["reward"].append(self._numbers(roles.single["reward"], block).astype(np.float32))
        for key in {"terminated", "truncated"} & roles.single.keys():
            parts[key].append(self._flags([roles.single[key]], block)[:, 0])
        for place in [*roles.action, *([roles.single["episode"]] if "episode" in roles.single else [])]:
            parts[place].append(self._labels(place, block))
        if self._clock is not None:
            parts["clock"].append(self._numbers(self._clock, block).astype(np.float32))
        parts["observation"].append(self._matrix(self._observed, block))
        if roles.mask:
            parts["mask"].append(self._flags(roles.mask, block))
        if self._has_successors:
            is_over = parts["terminated"][-1] if "terminated" in parts else None  # nothing need follow a termination
            parts["next_observation"].append(
                self._matrix([roles.successors[own] for own in self._observed], block, is_over)
            )
            if roles.mask and set(roles.mask) <= roles.successors.keys():
                parts["next_mask"].append(
                    self._matrix([roles.successors[own] for own in roles.mask], block, is_over) > 0
                )

    def log(self) -> RawLog:
        for mark, name in () if self._is_mark_sure else self._marks.items():
            raise InputError(
                f"{self._table.name} has numbers such as 1{mark}200 in {name}, where the mark may be for "
                "decimals or for thousands. Save it with no thousands separator, and with commas between cells."
            )
        roles, names, lines = self._roles, self._names, np.concatenate(self._parts.pop("lines"))
        action = [self._choices(place) for place in roles.action]
        episode = self._encoded(roles.single["episode"])[1] if "episode" in roles.single else None
        arrays = {str(key): _joined(own) for key, own in self._parts.items()}
        pa.default_memory_pool().release_unused()
        unit = "row" if self._table.heading_line is None else "line"
        return RawLog(
            self._table.name,
            action=action,
            episode=episode,
            falling=self._falling,
            ends_include_cuts="terminated" in roles.single and "done" in names[roles.single["terminated"]].lower(),
            columns=tuple(names[own] for own in self._observed),
            mask_columns=tuple(names[own] for own in roles.mask),
            place=lambda row: f"{unit} {lines[row]}",
            reading=self._reading(),
            **arrays,  # type: ignore[arg-type]
        )

    def _is_input(self, place: int, first: Block) -> bool:
        column, numbers = first.columns[place], self._raw(place, first)
        if cells.is_empty(column).all():
            self._roles.left_out[place] = "as empty"
        elif not cells.holds_quantities(column, self._has_commas):
            self._roles.left_out[place] = "as text or dates"
        elif len(numbers) >= MIN_INDEX_ROWS and (np.diff(numbers) > 0).all() and self._is_count_or_time(place, numbers):
            # No later observation would have a value that the log has.
            self._roles.left_out[place] = "as an index or a clock, which only rises"
        return place not in self._roles.left_out

    def _is_count_or_time(self, place: int, rising: Float[np.ndarray, " rows"]) -> bool:
        """Rather than a quantity by which the rows happen to be sorted."""
        name = self._names[place].lower()
        return not (rising % 1).any() or rising[0] >= LARGE or any(word in name for word in ("time", "date", "sec"))

    def _falling_time(self, first: Block) -> str:
        """A column of dates or of step numbers that mostly falls, within episodes if there is a column of those."""
        place = self._roles.single.get("episode")
        episode = np.zeros(len(first.lines)) if place is None else cells.codes_in(first.columns[place])
        order = np.argsort(episode, kind="stable")
        for place, column in enumerate(first.columns):
            times = self._raw(place, first) if place == self._clock else cells.times_in(column)
            if times is not None and self._roles.left_out.get(place) != IGNORED:
                strides = np.diff(times[order])[np.diff(episode[order]) == 0]
                falls = strides == -1 if place == self._clock else strides < 0
                if falls.sum() > 1.5 * (strides > 0).sum() + 1:
                    return self._names[place]
        return ""

    def _refuse_interleaved(self, first: Block) -> None:
        """A column names the episodes if none of its values comes again after the row that ends it."""
        places = [self._roles.single[key] for key in ("terminated", "truncated") if key in self._roles.single]
        ends = np.flatnonzero(self._flags(places, first).any(axis=1)) if places else np.zeros(0, int)
        for place in self._roles.rest if len(ends) >= MIN_ENDS else ():
            codes = cells.codes_in(first.columns[place])
            last, counts = np.zeros(codes.max() + 1, int), np.bincount(codes)
            last[codes] = np.arange(len(codes))
            is_name = (last[codes[ends]] == ends).all() and counts[codes[ends]].mean() >= 2
            if is_name and np.count_nonzero(np.diff(codes)) >= 1.5 * len(counts):
                raise InputError(
                    f"The episodes of {self._table.name} seem to be interleaved, and named by {self._names[place]}. "
                    f"Say so, with --data.episode {shlex.quote(self._names[place])}."
                )

    def _checked_successors(self) -> bool:
        roles = self._roles
        lacking = [self._names[own] for own in self._observed if own not in roles.successors]
        has_some = len(lacking) < len(self._observed) or list(roles.left_out.values()).count(LATER) >= len(lacking)
        if lacking and has_some and "episode" not in roles.single:
            raise InputError(
                f"{self._table.name} has next_ columns, but no next_{lacking[0]}. Add it, or leave {lacking[0]} out "
                "with --data.ignore."
            )
        return bool(self._observed) and not lacking

    def _raw(self, place: int, block: Block) -> Float[np.ndarray, " rows"]:
        return cells.numbers_in(block.columns[place], self._has_commas)

    def _numbers(self, place: int, block: Block, spared: np.ndarray | None = None) -> Float[np.ndarray, " rows"]:
        numbers = self._raw(place, block) if spared is None else np.where(spared, 0, self._raw(place, block))
        fix = "Write a plain number, with no unit or thousands separator; or leave the column out with --data.ignore"
        self._refuse(~(np.abs(numbers) < MAX_MAGNITUDE), place, block, "is not a number", fix)
        for mark, is_sure in cells.marks_in(block.columns[place]).items() if self._has_commas else ():
            self._marks.setdefault(mark, self._names[place])
            self._is_mark_sure |= is_sure
        if len(self._marks) > 1:
            raise InputError(
                f"{self._table.name} has numbers with a comma, in {self._marks[',']}, and with a point, in "
                f"{self._marks['.']}, so one of them may mark thousands. Save it with one decimal mark, and no other."
            )
        return numbers

    def _matrix(self, places: Sequence[int], block: Block, spared: np.ndarray | None = None) -> np.ndarray:
        # In Arrow's memory, which goes back to the system once the blocks are joined. The C library would keep it.
        room = pa.allocate_buffer(len(block.lines) * len(places) * np.dtype(self._dtype).itemsize)
        matrix = np.frombuffer(room, self._dtype).reshape(len(block.lines), len(places))
        for index, place in enumerate(places):
            matrix[:, index] = self._numbers(place, block, spared)
        return matrix

    def _flags(self, places: Sequence[int], block: Block) -> Bool[np.ndarray, "rows flags"]:
        numbers = [self._raw(place, block) for place in places]
        for place, own in zip(places, numbers, strict=True):
            fix = "Write 1 or 0, or true or false. If the column means something else, name it in --data.observation"
            self._refuse((own != 0) & (own != 1), place, block, "is not a flag", fix)
        return np.stack(numbers, axis=1) == 1  # type: ignore[no-any-return]

    def _labels(self, place: int, block: Block) -> pa.DictionaryArray:
        column = block.columns[place]
        is_missing = cells.is_empty(column)
        if cells.is_text(column):
            column = pc.utf8_trim_whitespace(pc.utf8_normalize(column, "NFKC"))  # what looks alike is alike
            is_missing |= pc.equal(pc.utf8_lower(pc.fill_null(column, "")), "nan").to_numpy(zero_copy_only=False)
        self._refuse(is_missing, place, block, "is missing", "Fill it in, or delete its episode")
        return pc.dictionary_encode(column)

    def _encoded(self, place: int) -> tuple[pa.Array, Int[np.ndarray, " rows"]]:
        """The values in order of their first row, and which each row has."""
        joined = pa.chunked_array(self._parts.pop(place)).unify_dictionaries()
        return joined.chunk(0).dictionary, np.concatenate([own.indices.to_numpy() for own in joined.chunks])

    def _choices(self, place: int) -> Choices:
        (values, index), name = self._encoded(place), self._names[place]
        written, numbers = np.array(values.to_pylist()), cells.numbers_in(values, self._has_commas)
        numbers = written if written.dtype.kind in "iu" else numbers
        folded = np.char.rstrip(np.char.lower(written.astype(str)), ".")
        is_word = [cells.is_text(values) and bool(_WORD.fullmatch(own)) for own in folded]
        is_number = np.isfinite(numbers) & ~np.array(is_word)
        _, spelling, spellings = np.unique(folded, return_inverse=True, return_counts=True)
        is_fault = np.char.startswith(folded, "#") & np.char.endswith(folded, "!")  # a spreadsheet's, as #REF!
        is_odd = (spellings[spelling] > 1) | is_fault | (is_number.any() & np.isin(folded, cells.MISSING))
        if not is_number.all() and is_odd.any():
            raise InputError(
                f"{self._table.name} has {' and '.join(repr(str(own)) for own in written[is_odd][:2])} in {name}, "
                "which may be a slip. Write each action in one way, and fill in those that are missing."
            )
        choices = Choices.of(name, numbers if is_number.all() else written.astype(str))
        return choices._replace(chosen=choices.chosen[index])

    def _refuse(self, is_bad: Bool[np.ndarray, " rows"], place: int, block: Block, fault: str, fix: str) -> None:
        if is_bad.any():
            row, unit = int(is_bad.argmax()), "row" if self._table.heading_line is None else "line"
            cell = block.columns[place][row].as_py()
            what = (
                "the cell is empty. Fill it in, or delete its episode"
                if cell in (None, "")
                else f"{cell!r:.60} {fault}. {fix}"
            )
            raise InputError(f"{self._table.name}, {unit} {block.lines[row]}, column {self._names[place]}: {what}.")

    def _reading(self) -> list[str]:
        roles = self._roles
        successors = [roles.successors[own] for own in self._observed] if self._has_successors else []
        for place in successors:
            del roles.left_out[place]
        used = {
            "observation": self._observed,
            "next observation": successors,
            "action": roles.action,
            "mask": roles.mask,
        }
        used |= {key: [place] for key, place in roles.single.items()}
        return [*(f"{key}: {self._listed(places)}" for key, places in used.items() if places), *self._left_out()]

    def _left_out(self) -> list[str]:
        reasons: dict[str, list[int]] = collections.defaultdict(list)
        for place, reason in sorted(self._roles.left_out.items()):
            reasons[reason].append(place)
        return [f"left out, {reason}: {self._listed(places)}" for reason, places in reasons.items()]

    def _listed(self, places: Sequence[int]) -> str:
        names = [self._names[own] or f"column {own + 1}" for own in places]
        return ", ".join(
            names if len(names) <= 4 * LISTED else [*names[:LISTED], f"… {names[-1]} ({len(names):,} in all)"]
        )


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    """It empties `blocks` as it goes, so that the log is not held twice."""
    joined, end = np.empty((sum(map(len, blocks)), *blocks[0].shape[1:]), blocks[0].dtype), 0
    while blocks:
        block = blocks.pop(0)
        joined[end : end + len(block)], end = block, end + len(block)
    return joined
