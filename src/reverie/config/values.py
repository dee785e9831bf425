"""Reads one value, as people type it in a file or on the command line."""

import ast
import contextlib
import datetime
import json
import math
import numbers
import os
import re
import tomllib
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

import tomli_w

from reverie.config.fields import Bounds, Schedule, Share
from reverie.errors import nearest

MAX_DEPTH = 32
TOO_DEEP = f"has lists or tables nested more than {MAX_DEPTH} deep. Flatten them"

_MULTIPLIERS = {"k": 1_000, "K": 1_000, "M": 1_000_000}  # not m, which may mean minutes or milli
_DOTTED_THOUSANDS = r"[1-9]\d{0,2}\.000"
_SCALARS = (type(None), bool, int, float, str, datetime.date, datetime.time, datetime.datetime)
_UNSTORABLE = "cannot be stored in config.toml. Use numbers, text, lists and tables, or pass it in a factory"
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_COMMA_ADVICE = "has a comma. Write decimals with a point (0.99) and thousands as 100_000 or 100k"


class BadValue(ValueError):
    """Carries the end of a sentence that starts with the value."""


class Words(tuple[str, ...]):
    """The words that followed one flag."""

    def __repr__(self) -> str:
        return repr(" ".join(self))


class _ThreeZeros(float):
    """A number that keeps its spelling, 100.000, so that an integer setting can refuse it."""

    def __repr__(self) -> str:
        return f"{self:.3f}"


def read_float(text: str) -> float:
    return _ThreeZeros(text) if re.fullmatch(_DOTTED_THOUSANDS, text) else float(text)


def is_too_deep(value: object, room: int = MAX_DEPTH) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return room == 0 or any(is_too_deep(item, room - 1) for item in items)


def read(value: object, kind: Any, bounds: Bounds) -> Any:
    """`value` as the annotated type `kind`, within `bounds`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Words) and not value:
        if kind is bool:
            return True
        raise BadValue("is empty. Give a value after the flag")
    if origin is tuple:
        return tuple(read(item, arguments[0], bounds) for item in _items(value, arguments[0]))
    if origin is dict:
        return _table(value)
    if kind is Schedule:
        return _schedule(value, bounds)
    if isinstance(value, Words) and len(value) == 1:
        value = value[0]
    if origin is types.UnionType:
        return None if _is_none(value) else read(value, arguments[0], bounds)
    if isinstance(value, Words):
        raise BadValue("is several values. Give one, in quotes if it has spaces")
    if origin is Literal:
        return _choice(value, arguments)
    if kind is bool:
        return _truth(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise BadValue("is not text. Put it in quotes")
        return os.fspath(value)
    number = _integer(value) if kind is int else float(read_number(value))
    if not bounds.admit(number):
        raise BadValue(f"is out of range. It must be {bounds}")
    return number


def write(value: object) -> Any:
    """The TOML form that `read` turns back into `value`."""
    if isinstance(value, Schedule):
        if len(value.knots) == 1:
            return value.knots[0][1]
        return ", ".join(f"{step}:{level!r}" for step, level in value.knots)
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, dict):
        return {name: _write_argument(argument) for name, argument in value.items()}
    return "none" if value is None else value


def _is_none(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() == "none")


def read_number(value: object) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise BadValue("is not a number")
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if "," in text:
        raise BadValue(_COMMA_ADVICE)
    multiplier = _MULTIPLIERS.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiplier > 1 else text) * multiplier
    except (InvalidOperation, ArithmeticError):
        raise BadValue("is not a number. Write it like 0.5, 1e-3, 100_000, 100k or 1M") from None
    if not math.isfinite(number):
        raise BadValue("is not finite. Give an ordinary number")
    return number


def _integer(value: object) -> int:
    number = read_number(value)
    if re.fullmatch(_DOTTED_THOUSANDS, str(value).strip()):
        raise BadValue("may mean thousands or decimals. Write thousands as 100_000 or 100k, and leave out decimals")
    if number != number.to_integral_value():
        raise BadValue("is not a whole number")
    return int(number)


def _truth(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUTHS:
        raise BadValue("is neither true nor false")
    return _TRUTHS[word]


def _choice(value: object, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower().replace("_", "-")
    if word not in choices:
        raise BadValue(f"is not one of {', '.join(choices)}.{nearest(word, choices)}")
    return word


def _items(value: object, kind: type) -> list[object]:
    if _is_none(value) or value == Words(["none"]):
        return []
    if isinstance(value, Words) and kind is str:
        return list(value)
    if isinstance(value, Words | str):
        text = value if isinstance(value, str) else " ".join(value)
        # 0,5 is no list of two fractions, and 1,024 is no list of two widths.
        if kind is not str and re.search(r"\d,\d" if kind is float and "[" not in text else r"\d,0\d", text):
            raise BadValue(_COMMA_ADVICE)
        return [word for word in re.split(r"[\s,]+", text.strip("[]() ")) if word]
    return list(value) if isinstance(value, list | tuple) else [value]


def _schedule(value: object, bounds: Bounds) -> Schedule:
    if isinstance(value, Words | str):
        text = value if isinstance(value, str) else " ".join(value)
        if ":" not in text:
            return Schedule.constant(read(text, float, bounds))
        value = [knot.split(":") for knot in re.split(r",?\s+|,(?=[^,\s]*:)", text.strip())]
    if not isinstance(value, list | tuple):
        return Schedule.constant(read(value, float, bounds))
    if not value or not all(isinstance(knot, list | tuple) and len(knot) == 2 for knot in value):
        raise BadValue('is not a schedule. Give one number, or step:value knots such as "0:1, 10k:0.05"')
    return Schedule(tuple((_step(step), read(level, float, bounds)) for step, level in value))


def _step(value: object) -> int | Share:
    if isinstance(value, str) and value.endswith("%"):
        return Share(read(value[:-1], float, Bounds(low=0)) / 100)
    return int(read(value, int, Bounds(low=0)))


def _table(value: object) -> dict[str, Any]:
    if isinstance(value, Words):
        if not all("=" in word for word in value):
            raise BadValue("is not a table. Write name=value pairs, such as size=20")
        value = {name: _literal(text) for name, _, text in (word.partition("=") for word in value)}
    if not isinstance(value, Mapping):
        raise BadValue("is not a table. Write it like {size = 20}")
    if is_too_deep(value, MAX_DEPTH - 3):  # config.toml adds its own levels
        raise BadValue(TOO_DEEP)
    table = {str(name): _read_argument(argument) for name, argument in value.items()}
    try:
        tomli_w.dumps(write(table))
    except TypeError:
        raise BadValue(_UNSTORABLE) from None
    return table


def _literal(text: str) -> object:
    """A keyword argument's type is unknown, so its spelling decides. What only resembles a value is refused."""
    if re.fullmatch(r"-?\d+,\d+", text):
        raise BadValue(f"{_COMMA_ADVICE}; a list goes in brackets")
    as_text = f"For text, put it in quotes, as in 'name=\"{text[:40]}\"'"
    if text.lstrip().startswith(tuple("[{(\"'")):
        for parse in (_toml_value, ast.literal_eval, json.loads):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
        raise BadValue(f'is not valid TOML, Python or JSON. Write it like {{on = true, name = "a"}}. {as_text}')
    # Either language would cut the value at a #, and TOML would make a date of 2024-01-31.
    for parse in () if "#" in text else (_toml_value, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text.replace("\N{MINUS SIGN}", "-"))
            return text if isinstance(value, datetime.date | datetime.time) else value
    if re.fullmatch(r"(?i:true|false|null)|-?[\d.]*\d[kKM]", text.strip()):
        raise BadValue(f"may be text or a value. Write true, false, None, or a number in digits. {as_text}")
    return text


def _toml_value(text: str) -> object:
    return tomllib.loads(f"value = {text}")["value"]


# TOML has neither None nor tuples, and an environment must get on resume what it got at first.
def _write_argument(value: object) -> object:
    if value is None or isinstance(value, tuple):
        return {"python": repr(value)}
    if isinstance(value, list):
        return [_write_argument(item) for item in value]
    return write(value) if isinstance(value, dict) else value


def _read_argument(value: Any) -> object:
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, _ThreeZeros):
        return float(value)
    if type(value) is tuple:
        return _python(repr(tuple(_read_argument(item) for item in value)))
    if isinstance(value, list):
        return [_read_argument(item) for item in value]
    if isinstance(value, Mapping):
        if set(value) == {"python"} and re.fullmatch(r"None|\(.*\)", str(value["python"])):
            return _python(value["python"])
        return {name: _read_argument(item) for name, item in value.items()}
    if type(value) not in _SCALARS:  # an enum or a named tuple would come back as its base class
        raise BadValue(_UNSTORABLE)
    return value


def _python(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise BadValue(_UNSTORABLE) from None
