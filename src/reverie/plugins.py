"""Finds users' code from a reference such as `path/to/file.py:name` or `module:name`.

An object that cannot be imported has the reference `<object 3fa1c2d4>:name`, and is found only where it is held.
"""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from reverie.errors import InputError, describe, nearest

# Names a folder whose tree stands in for the root, for code that was sent to another machine.
MIRROR = "REVERIE_CODE_MIRROR"

_OBJECT = "<object "

_held: dict[str, Any] = {}  # the objects that this process was given, by reference


def object_reference(name: str, digest: str) -> str:
    return f"{_OBJECT}{digest}>:{name}"


def names_object(reference: str) -> bool:
    return reference.startswith(_OBJECT) and not names_file(reference)


def hold(reference: str, value: Any) -> None:
    _held[reference] = value


def is_held(reference: str) -> bool:
    return reference in _held


def release(reference: str) -> None:
    _held.pop(reference, None)


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def anchored(reference: str) -> str:
    """The same reference, made independent of the working directory where it names a file."""
    if not names_file(reference):
        return reference
    path, _, name = reference.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{name}"


def load(reference: str) -> Any:
    """A function or a class."""
    return find(reference, callable, "function or class")


def find(reference: str, fits: Callable[[Any], bool] = lambda _: True, what: str = "object") -> Any:
    if reference in _held:
        return _held[reference]
    if names_object(reference):
        raise InputError(
            f"{reference} was a Python object in the process that trained with it. Put it in a file, and name it as "
            "file.py:name in the run's config.toml."
        )
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"'{reference}' names no Python object. Write path/to/file.py:name or module:name.")
    module = import_source(source)
    if not (hasattr(module, name) and fits(getattr(module, name))):
        public = (known for known, value in vars(module).items() if fits(value))
        raise InputError(f"{source} has no {what} named '{name}'.{nearest(name, public)}")
    return getattr(module, name)


def import_source(source: str, search_path: str = "") -> ModuleType:
    """The module that the first half of a reference names."""
    return (
        _import_file(mirrored(Path(source).expanduser()))
        if source.endswith(".py")
        else import_module(source, search_path)
    )


def import_module(name: str, search_path: str = "") -> ModuleType:
    # Unlike `python -m`, a console script does not look in the working directory.
    if name.partition(".")[0] != "reverie":  # or a stranger's run folder could offer modules to libraries
        _also_search(mirrored(Path(search_path or ".")))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"Could not import '{name}' ({describe(error)}). Install it, or add its folder to PYTHONPATH."
        ) from error


def mirrored(path: Path) -> Path:
    root = os.environ.get(MIRROR)
    return Path(root) / path.relative_to(path.anchor) if root and path.is_absolute() else path


def _also_search(folder: Path) -> None:
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path, which starts from {Path.cwd()}.")
    path, code = path.resolve(), path.read_bytes()
    name = "_reverie_file_" + hashlib.sha256(bytes(path) + code).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _also_search(path.parent)
    try:
        # Not through a loader, whose cached bytecode misses an edit made within the same second.
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except SystemExit as error:
        del sys.modules[name]
        raise InputError(f'{path} exits when imported. Put its script under if __name__ == "__main__".') from error
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"Could not import {path} ({describe(error)}). Fix that file.") from error
    return module
