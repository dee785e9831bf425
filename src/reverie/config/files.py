"""Reads a TOML file of settings."""

import json
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

from reverie.config import values
from reverie.errors import InputError

_TEXT = (r'"""(?:\\.|[^\\])*?"""', r"'''.*?'''", r'"(?:\\.|[^"\\\n])*"', r"'[^'\n]*'", r"#[^\n]*")
_AS_IN_FLAGS = r"(?P<switch>(?i:true|false))|(?P<number>-?(?:\d++(?:_\d++)*+\.?\d*|\.\d+))(?P<suffix>[kKM]?)"
# Strings and comments come first, so that nothing inside one is taken for a value.
_VALUE = re.compile("|".join((*_TEXT, rf"=[ \t]*(?:{_AS_IN_FLAGS})(?=[ \t]*[\n#,}}])")), re.DOTALL)
_CAUSES = {
    r"[\u00a0\u202f]": "It holds a no-break space, as text copied from a page does. Type the spaces again.",
    r"=\s*-?[\d.]+,\d": "It has a comma. Write decimals as 0.99, thousands as 100_000, and lists in brackets.",
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"[=\[,]\s*-?(\.\d|\d+\.(?!\d))": "Write a digit on each side of the point, as in 0.5.",
    r"=": 'Text goes in straight quotes ("adam"), and lists in brackets.',
    r"": "Write each line as key = value, or as a [heading].",
}


def read_toml(path: Path) -> dict[str, Any]:
    """TOML, in which a value may also be spelt as in a flag: 100k, .5, True."""
    try:
        data = path.read_bytes()
        lines = re.split(r"\r\n?|\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    try:
        document = tomllib.loads(_VALUE.sub(_as_toml, "\n".join(lines) + "\n"), parse_float=values.read_float)
    except RecursionError:
        raise InputError(f"{path} {values.TOO_DEEP}.") from None
    except ValueError as error:
        raise InputError(_explained(path, lines, str(error))) from None
    if values.is_too_deep(document):
        raise InputError(f"{path} {values.TOO_DEEP}.")
    return document


def _as_toml(found: re.Match[str]) -> str:
    if found["switch"]:
        return found[0].lower()
    if found["suffix"]:
        number = Decimal(found["number"]) * values.MULTIPLIERS[found["suffix"]]
        return f"= {int(number) if number == int(number) else number}"
    if found["number"] and not re.search(r"\d\.\d|^[^.]*$", found["number"]):
        return f"= {float(found['number'])}"
    return found[0]


def _explained(path: Path, lines: list[str], error: str) -> str:
    if not (place := re.search(r" \(at line (\d+), column \d+\)", error)):
        return f"{path} is not valid TOML: {error}. Look for a bracket or a quote that is never closed."
    line = lines[min(int(place[1]), len(lines)) - 1].strip(" \t")
    if re.search("overwrite|twice", error):
        cause = "It is set twice. Keep one."
    else:
        cause = next(cause for pattern, cause in _CAUSES.items() if re.search(pattern, line))
    return f"{path}, line {place[1]}: `{line[:100]}` is not valid TOML ({error[: place.start()]}). {cause}"
