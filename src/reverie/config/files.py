"""Reads a TOML file as people save it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from reverie.config.values import DOTTED_THOUSANDS
from reverie.errors import InputError

_ASSIGNMENT = re.compile(r"\s*([\w.\-\"]+)\s*=\s*([^#]*?)\s*(#.*)?$")
_SECTION = re.compile(r"\s*\[\s*([\w.\-]+)\s*\]")
# Forms that flags accept and TOML does not: 100k, .5, True.
_BARE_WORD = re.compile(r"-?[\d_.]+[kKM]|-?\.\d+|\d+\.|True|False|TRUE|FALSE")


def read_toml(path: Path) -> dict[str, Any]:
    lines = re.split(r"\r\n|\r|\n", _read_text(path))
    for index, line in enumerate(lines):
        # Kept as text, or 100.000 would pass for the integer 100.
        if (assignment := _ASSIGNMENT.match(line)) and re.fullmatch(DOTTED_THOUSANDS, assignment[2]):
            _quote(lines, index, assignment)
    while True:
        try:
            return tomllib.loads("\n".join(lines) + "\n")
        except tomllib.TOMLDecodeError as error:
            found = re.search(r"at line (\d+)", str(error))
            index = min(int(found[1]), len(lines)) - 1 if found else len(lines) - 1
            if (plain := _without_paste_marks(lines[index])) != lines[index]:
                lines[index] = plain
                continue
            assignment = _ASSIGNMENT.match(lines[index])
            key = _section_of(lines, index) + assignment[1] if assignment else ""
            if assignment and _BARE_WORD.fullmatch(assignment[2]) and _quote(lines, index, assignment):
                continue
            place = f"{path}, line {index + 1}"
            if not assignment:
                raise InputError(f"{place}: not valid TOML ({error}). Write lines as key = value.") from None
            raise InputError(f"{place}: {key} = {assignment[2]} {_cause(assignment[2], error)}") from None


def _without_paste_marks(line: str) -> str:
    """Drops what copying from a web page brings: code fences, and no-break spaces outside quotes."""
    if re.fullmatch(r"\s*```\w*\s*", line):
        return ""
    return re.sub(r"""("(?:\\.|[^"\\])*"|'[^']*')|[\u00a0\u202f]""", lambda found: found[1] or " ", line)


def _quote(lines: list[str], index: int, assignment: re.Match[str]) -> bool:
    """Leaves a value for its setting to read as text. A keyword argument has no known type, so it stays as it is."""
    if "kwargs" in _section_of(lines, index) + assignment[1]:
        return False
    lines[index] = f'{assignment[1]} = "{assignment[2]}"'
    return True


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None


def _section_of(lines: list[str], index: int) -> str:
    headers = (_SECTION.match(line) for line in reversed(lines[:index]))
    return next((f"{header[1]}." for header in headers if header), "")


def _cause(text: str, error: tomllib.TOMLDecodeError) -> str:
    if re.fullmatch(r"-?[\d.]+(,[\d.]+)+([eE]-?\d+)?", text):
        return "has a comma. Write decimals with a point (0.99), thousands as 100_000, and lists in brackets."
    if "overwrite" in str(error):
        return "is set twice. Keep one."
    return f'is not valid TOML ({error}). Text goes in straight quotes ("adam"), and lists in brackets.'
