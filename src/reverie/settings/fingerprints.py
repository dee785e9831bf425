"""Tells objects that only a script knows apart by what they are made of."""

import dis
import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from reverie.settings.provenance import is_users

SAMPLED = 2**20  # numbers of an array, which may be a data set on disk
_READ_ALL = {"vars", "__dict__", "asdict", "astuple"}  # code that names these may read any attribute


class Fingerprint(NamedTuple):
    digest: str  # empty if something cannot be looked into
    classes: list[type]  # those that were met


def fingerprint(value: Any) -> Fingerprint:
    """It follows the code and the values that `value` uses, not their place."""
    names: set[str] = set()
    try:
        while True:  # an object may be met before a helper that reads more of it
            seen, known = dict[int, Any](), len(names)
            text = "\0".join(_parts(value, names, seen))
            if len(names) == known:
                break
    except Exception:  # the user's own objects may raise anything, and a name is not worth a run
        return Fingerprint("", [])
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return Fingerprint(digest[:8], [own for own in seen.values() if isinstance(own, type)])


def _parts(value: Any, names: set[str], seen: dict[int, Any]) -> Iterator[str]:
    """`names` gathers those that the user's code mentions."""
    if value is None or isinstance(value, int | float | str | bytes):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, CodeType):
            names.update(value.co_names, (own for own in value.co_consts if isinstance(own, str)))
        yield str(getattr(value, "__name__", type(value).__name__))
        for part in _contents(value, names):
            yield from _parts(part, names, seen)


def _contents(value: Any, names: set[str]) -> list[Any]:
    match value:
        case list() | tuple():
            return list(value)
        case dict():
            return list(value.items())
        case set() | frozenset():
            return sorted(map(repr, value))
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case type() if not _is_users(value):
            return [value.__module__]
        case FunctionType() if not _is_users(value):  # what it has closed over, such as an optimiser's rate
            return [value.__module__, *_cells(value)]
        case ModuleType() if value.__name__ == "reverie":  # which gains its names as they are used
            return []
        case FunctionType():
            used = [value.__globals__[name] for name in _globals_in(value.__code__) if name in value.__globals__]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *_cells(value), *used]
        case type():
            members = [(name, own) for name, own in vars(value).items() if name[:2] != "__" or inspect.isfunction(own)]
            return [*value.__bases__, *members]
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [array.shape, hashlib.sha256(pickle.dumps(array.flat[:: 1 + array.size // SAMPLED])).hexdigest()]
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # by `jax.jit`, say
        return [attributes["__wrapped__"]]
    # A module, or the script's arguments, most of which have nothing to do with this code.
    used = [(name, attributes[name]) for name in sorted(names & attributes.keys())]
    if inspect.ismodule(value) or (used and not names & _READ_ALL):
        return [type(value), *used]
    if _is_users(type(value)):
        return [type(value), attributes or _shown(value)]
    return [type(value), _shown(value)]


def _cells(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]


def _shown(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _globals_in(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return [*own, *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _globals_in(inner))]


def _is_users(value: Any) -> bool:
    module = str(value.__module__)
    return module == "__main__" or is_users(module, Path(getattr(sys.modules.get(module), "__file__", "") or "own.py"))
