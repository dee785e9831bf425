"""Turns a table's cells into numbers, flags and labels, as people and spreadsheets write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "y": "1", "n": "0"}
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
# Such as $1,200, 45% or 12 kg; but not a date or a time of day.
_FORMATTED = r"^[-+(]?[^\pL\d]{0,2}[-+]?\d[\d.,'’\pZ]*[^\d]{0,4}$"
_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_ISO_DATE = r"^\s*\d{4}[-/]\d\d[-/]\d\d"
_DATE = r"^\d+[./]\d+[./]\d{4}$|^\d\d?[./]\d\d?[./]\d\d$"


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(is_kind(cells.type) for is_kind in kinds)


def is_empty(cells: pa.Array) -> Bool[np.ndarray, " rows"]:
    flags = (
        pc.fill_null(pc.equal(pc.utf8_trim_whitespace(cells), ""), True)
        if is_text(cells)
        else cells.is_null(nan_is_null=True)
    )
    return flags.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def numbers_in(cells: pa.Array, decimal_comma: bool) -> Float[np.ndarray, " rows"]:
    """NaN for a cell that holds no plain number or truth value."""
    if not is_text(cells):
        return _floats(cells) if is_numeric(cells) else np.full(len(cells), np.nan)
    cells = pc.replace_substring(cells, ",", ".") if decimal_comma else cells
    try:
        return _floats(cells)
    except pa.ArrowInvalid:
        encoded = pc.dictionary_encode(pc.fill_null(cells, ""))
    words = pc.replace_substring(_plain(encoded.dictionary), "\N{MINUS SIGN}", "-")
    truths = pa.array(list(TRUTHS.values()), words.type).take(pc.index_in(words, pa.array(list(TRUTHS), words.type)))
    words = pc.if_else(pc.match_substring_regex(words, _NUMBER), words, truths)
    return _floats(words)[encoded.indices.to_numpy()]


def holds_quantities(cells: pa.Array, decimal_comma: bool) -> bool:
    """Whether most of its cells mean numbers. The others are then faults, and do not make it a column of text."""
    if not is_text(cells):
        return is_numeric(cells)
    words = _plain(cells)
    words = words.filter(pc.invert(pc.is_in(words, pa.array(MISSING, words.type))))
    is_formatted = pc.and_not(pc.match_substring_regex(words, _FORMATTED), pc.match_substring_regex(words, _DATE))
    counts = np.isfinite(numbers_in(words, decimal_comma)) | is_formatted.to_numpy(zero_copy_only=False)
    return 2 * int(counts.sum()) > len(words)


def marks_in(cells: pa.Array) -> dict[str, bool]:
    """The marks that its cells hold, each with whether it must be a decimal one. 1,200 could be either."""
    marked = {mark: cells.filter(pc.match_substring(cells, mark)) for mark in ".," if is_text(cells)}
    return {
        mark: not pc.all(pc.match_substring_regex(own, _THOUSANDS)).as_py() for mark, own in marked.items() if len(own)
    }


def times_in(cells: pa.Array) -> np.ndarray | None:
    """Ranks, if it holds times that sort as they are written."""
    is_time = pa.types.is_temporal(cells.type) or (
        is_text(cells) and pc.all(pc.match_substring_regex(cells, _ISO_DATE)).as_py()
    )
    return pc.rank(cells, tiebreaker="min").to_numpy().astype(np.int64) if is_time else None


def codes_in(cells: pa.Array) -> np.ndarray:
    """Equal where the cells are."""
    return pc.dictionary_encode(cells, null_encoding="encode").indices.to_numpy()  # type: ignore[no-any-return]


def _plain(cells: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(pc.fill_null(cells, "")))


def _floats(cells: pa.Array) -> Float[np.ndarray, " rows"]:
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
