"""Reads a TOML file of settings."""

import io
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import webencodings

from reverie.config import values
from reverie.errors import InputError

_STRING_OR_COMMENT = r""" "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\\n])*" | '[^'\n]*' | \#[^\n]* """
_SHORT_FORM = r"True | False | -?\.\d+[kKM]? | -?\d+(?:_\d+)*(?:\.\d+)?[kKM]"
# Strings and comments are matched too, so that nothing inside one is taken for a value.
_VALUE = re.compile(rf"{_STRING_OR_COMMENT} | =[ \t]*({_SHORT_FORM})(?=[ \t]*[\n\#,}}])", re.DOTALL | re.VERBOSE)
_ADVICE = 'Set each key once, as in gamma = 0.99, steps = 100_000, kind = "adam", double = true or hidden = [64, 64].'


def read_toml(path: Path) -> dict[str, Any]:
    """TOML, in which a value directly after `=` may also be written 100k, .5 or True."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")  # or as a byte-order mark says
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    written = io.StringIO(text, newline=None).read() + "\n"
    try:
        toml = _VALUE.sub(_as_toml, written)
        document = tomllib.loads(toml, parse_float=values.read_float)
    except RecursionError:
        raise InputError(f"{path} {values.TOO_DEEP}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(_with_its_line(path, written, toml, error)) from None
    except ValueError:
        raise InputError(f"{path} holds a number with too many digits. Shorten it.") from None
    if values.is_too_deep(document):
        raise InputError(f"{path} {values.TOO_DEEP}.")
    return document


def _as_toml(found: re.Match[str]) -> str:
    if not (word := found[1]):
        return found[0]
    if word in ("True", "False"):
        return f"= {word.lower()}"
    number = values.read_number(word)
    return f"= {int(number) if word[-1].isalpha() and number == int(number) else float(number)}"


def _with_its_line(path: Path, written: str, toml: str, error: tomllib.TOMLDecodeError) -> str:
    # Before Python 3.14, the place is only in the message.
    if not (found := re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error))):
        last = written.rstrip().count("\n") + 1
        return f"{path}, up to line {last}, is not valid TOML: {error}. Close every bracket and quote."
    cause, row, column = found[1], int(found[2]) - 1, int(found[3]) - 1
    line, parsed = written.split("\n")[row].strip(" \t"), toml.split("\n")[row]
    character = parsed[column : column + 1] or " "
    if not (character.isalnum() or character == " "):  # by name, because a no-break space looks like any other
        cause += f", at the {unicodedata.name(character, 'control character').lower()}"
    return f"{path}, line {row + 1}: `{line[:100]}` is not valid TOML ({cause}). {_ADVICE}"
