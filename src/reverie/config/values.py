"""Reads one value, as people type it in a file or on the command line."""

import ast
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

DOTTED_THOUSANDS = r"[1-9]\d{0,2}\.000"

_MULTIPLIERS = {"k": 1_000, "K": 1_000, "M": 1_000_000, "m": 1_000_000}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_COMMA_ADVICE = "has a comma. Write decimals with a point (0.99) and thousands as 100_000 or 100k"


class BadValue(ValueError):
    """Carries the end of a sentence that starts with the value."""


class Words(tuple[str, ...]):
    """The words that followed one flag."""

    def __repr__(self) -> str:
        return repr(" ".join(self))


def read(value: Any, kind: Any, bounds: Bounds) -> Any:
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
    if isinstance(value, Words):
        if len(value) > 1:
            raise BadValue("is several values. Give one, in quotes if it has spaces")
        value = value[0]
    if origin is types.UnionType:
        return None if _is_none(value) else read(value, arguments[0], bounds)
    if origin is Literal:
        return _choice(value, arguments)
    if kind is bool:
        return _truth(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise BadValue("is not text. Put it in quotes")
        return os.fspath(value)
    number = _integer(value) if kind is int else float(_number(value))
    if not bounds.admit(number):
        raise BadValue(f"is out of range. It must be {bounds}")
    return number


def write(value: Any) -> Any:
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


def _is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() == "none")


def _number(value: Any) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise BadValue("is not a number")
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if "," in text:
        raise BadValue(_COMMA_ADVICE)
    multiplier = _MULTIPLIERS.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiplier > 1 else text) * multiplier
    except (InvalidOperation, ArithmeticError):
        raise BadValue("is not a number. Write it like 0.5, 1e-3, 100_000 or 100k") from None
    if not math.isfinite(number):
        raise BadValue("is not finite. Give an ordinary number")
    return number


def _integer(value: Any) -> int:
    number = _number(value)
    if re.fullmatch(DOTTED_THOUSANDS, str(value).strip()):
        raise BadValue("may mean thousands or decimals. Write thousands as 100_000 or 100k, and leave out decimals")
    if number != number.to_integral_value():
        raise BadValue("is not a whole number")
    return int(number)


def _truth(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUTHS:
        raise BadValue("is neither true nor false")
    return _TRUTHS[word]


def _choice(value: Any, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower().replace("_", "-")
    if word not in choices:
        raise BadValue(f"is not one of {', '.join(choices)}.{nearest(word, choices)}")
    return word


def _items(value: Any, kind: Any) -> list[Any]:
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


def _schedule(value: Any, bounds: Bounds) -> Schedule:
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


def _step(value: Any) -> int | Share:
    if isinstance(value, str) and value.endswith("%"):
        return Share(read(value[:-1], float, Bounds(low=0)) / 100)
    return int(read(value, int, Bounds(low=0)))


def _table(value: Any) -> dict[str, Any]:
    if isinstance(value, Words):
        if not all("=" in word for word in value):
            raise BadValue("is not a table. Write name=value pairs, such as size=20")
        value = {name: _literal(text) for name, _, text in (word.partition("=") for word in value)}
    if not isinstance(value, Mapping):
        raise BadValue("is not a table. Write it like {size = 20}")
    table = {str(name): _read_argument(argument) for name, argument in value.items()}
    try:
        tomli_w.dumps(write(table))
    except TypeError:
        raise BadValue(
            "cannot be stored in config.toml. Use numbers, text, lists and tables, or pass it in a factory"
        ) from None
    return table


def _literal(text: str) -> Any:
    """A keyword argument's type is unknown, so its spelling decides: TOML, then Python, then text."""
    if re.fullmatch(r"-?\d+,\d+", text):
        raise BadValue(f"{_COMMA_ADVICE}; a list goes in brackets")
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text


# TOML has neither None nor tuples, and an environment must get on resume what it got at first.
def _write_argument(value: Any) -> Any:
    if value is None or isinstance(value, tuple):
        return {"python": repr(value)}
    if isinstance(value, list):
        return [_write_argument(item) for item in value]
    return write(value) if isinstance(value, dict) else value


def _read_argument(value: Any) -> Any:
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple):
        return _read_argument({"python": repr(tuple(_read_argument(item) for item in value))})
    if isinstance(value, list):
        return [_read_argument(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if set(value) != {"python"}:
        return {name: _read_argument(item) for name, item in value.items()}
    try:
        return ast.literal_eval(value["python"])
    except (ValueError, SyntaxError):
        raise BadValue("cannot be stored in config.toml. Use plain values, or pass it in a factory") from None
