"""Tells objects that only a script knows apart by what they are made of."""

import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from reverie.settings.provenance import is_users

SAMPLED = 2**20  # numbers of an array, which may be a data set on disk


class Fingerprint(NamedTuple):
    digest: str  # empty if something cannot be looked into
    classes: list[type]  # those that were met


def fingerprint(value: Any) -> Fingerprint:
    """It follows the code and the values that `value` uses, not their place."""
    seen: dict[int, Any] = {}
    try:
        digest = hashlib.sha256("\0".join(_parts(value, (), seen)).encode(errors="replace")).hexdigest()
    except Exception:  # the user's own objects may raise anything, and a name is not worth a run
        return Fingerprint("", [])
    return Fingerprint(digest[:8], [own for own in seen.values() if isinstance(own, type)])


def _parts(value: Any, names: Collection[str], seen: dict[int, Any]) -> Iterator[str]:
    """`names` are those that the code which uses `value` mentions."""
    if value is None or isinstance(value, int | float | str | bytes):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        yield str(getattr(value, "__name__", type(value).__name__))
        for part in _contents(value, names):
            yield from _parts(part, _names_in(value.__code__) if isinstance(value, FunctionType) else names, seen)


def _contents(value: Any, names: Collection[str]) -> list[Any]:
    match value:
        case list() | tuple():
            return list(value)
        case dict():
            return list(value.items())
        case set() | frozenset():
            return sorted(map(repr, value))
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case type() if not _is_users(value):
            return [value.__module__]
        case FunctionType() if not _is_users(value):  # what it has closed over, such as an optimiser's rate
            return [value.__module__, *_cells(value)]
        case ModuleType() if value.__name__ == "reverie":  # which gains its names as they are used
            return []
        case FunctionType():
            used = [value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *_cells(value), *used]
        case type():
            members = vars(value).items()
            return [*value.__bases__, *(own for name, own in members if name[0] != "_" or inspect.isfunction(own))]
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [array.shape, hashlib.sha256(pickle.dumps(array.flat[:: 1 + array.size // SAMPLED])).hexdigest()]
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # by `jax.jit`, say
        return [attributes["__wrapped__"]]
    # A module, or the script's arguments, most of which have nothing to do with this code.
    if (used := [attributes[name] for name in names if name in attributes]) or inspect.ismodule(value):
        return [type(value), *used]
    if _is_users(type(value)):
        return [type(value), attributes or _shown(value)]
    return [type(value), _shown(value)]


def _cells(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]


def _shown(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _names_in(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for own in code.co_consts if isinstance(own, CodeType) for name in _names_in(own))]


def _is_users(value: Any) -> bool:
    module = str(value.__module__)
    return module == "__main__" or is_users(module, Path(getattr(sys.modules.get(module), "__file__", "") or "own.py"))
