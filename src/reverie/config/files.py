"""Reads a TOML file as people save it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from reverie.errors import InputError

_ASSIGNMENT = re.compile(r"\s*([\w.\-\"]+)\s*=\s*([^#]*?)\s*(#.*)?$")
_SECTION = re.compile(r"\s*\[\s*([\w.\-]+)\s*\]")
# Forms that flags accept and TOML does not: 100k, .5, True.
_BARE_WORD = re.compile(r"-?[\d_.]+[kKM]|-?\.\d+|\d+\.|True|False|TRUE|FALSE")


def read_toml(path: Path) -> dict[str, Any]:
    lines = re.split(r"\r\n|\r|\n", _read_text(path))
    while True:
        try:
            return tomllib.loads("\n".join(lines) + "\n")
        except tomllib.TOMLDecodeError as error:
            found = re.search(r"at line (\d+)", str(error))
            index = min(int(found[1]), len(lines)) - 1 if found else len(lines) - 1
            assignment = _ASSIGNMENT.match(lines[index])
            key = _section_of(lines, index) + assignment[1] if assignment else ""
            if assignment and _BARE_WORD.fullmatch(assignment[2]) and "kwargs" not in key:
                lines[index] = f'{assignment[1]} = "{assignment[2]}"'
                continue
            place = f"{path}, line {index + 1}"
            if not assignment:
                raise InputError(f"{place}: not valid TOML ({error}). Write lines as key = value.") from None
            raise InputError(f"{place}: {key} = {assignment[2]} {_cause(assignment[2], error)}") from None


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
