"""Names an environment that only a script knows by what it is made of, so that a report can tell it from another."""

import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from reverie.envs.names.resolving import ResolvedEnv
from reverie.settings.provenance import is_users

SAMPLED = 2**20  # numbers of an array, which may be a data set on disk


def name_in_script(env: ResolvedEnv) -> str:
    """Empty for an environment that can be imported, whose files tell what it is."""
    if env.is_importable:
        return ""
    if env.spec is None:
        return factory_name(env.factory)
    entry = env.spec.entry_point
    if isinstance(entry, str):  # making the environment has imported it
        module, _, name = entry.partition(":")
        entry = getattr(sys.modules.get(module), name, entry)
    return factory_name((entry, env.spec.kwargs, env.spec.max_episode_steps))


def factory_name(factory: Any) -> str:
    """Such as `Maze 3fa1c2d4`. It follows the code and the values that the factory uses, not their place.

    Empty if it uses an object that cannot be looked into.
    """
    seen: dict[int, Any] = {}
    try:
        digest = hashlib.sha256("\0".join(_parts(factory, (), seen)).encode(errors="replace")).hexdigest()
    except Exception:  # the user's own objects may raise anything, and a name is not worth a run
        return ""
    classes = (own.__name__ for own in seen.values() if isinstance(own, type) and hasattr(own, "step"))
    return f"{next(classes, 'unnamed environment')} {digest[:8]}"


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
        case FunctionType() | type() if not _is_users(value):
            return [value.__module__]
        case FunctionType():
            used = [value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__]
            cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
        case type():
            members = vars(value).items()
            return [*value.__bases__, *(own for name, own in members if name[0] != "_" or inspect.isfunction(own))]
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [array.shape, hashlib.sha256(pickle.dumps(array.flat[:: 1 + array.size // SAMPLED])).hexdigest()]
    # A module, or the script's arguments, most of which have nothing to do with the environment.
    attributes = getattr(value, "__dict__", {})
    if (used := [attributes[name] for name in names if name in attributes]) or inspect.ismodule(value):
        return [type(value), *used]
    if _is_users(type(value)):
        return [type(value), attributes or _shown(value)]
    return [type(value), _shown(value)]


def _shown(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _names_in(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for own in code.co_consts if isinstance(own, CodeType) for name in _names_in(own))]


def _is_users(value: Any) -> bool:
    module = str(value.__module__)
    return module == "__main__" or is_users(module, Path(getattr(sys.modules.get(module), "__file__", "") or "own.py"))
