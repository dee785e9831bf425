"""Finds users' code from a reference such as `path/to/file.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from reverie.errors import InputError, describe, nearest


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def anchored(reference: str) -> str:
    """The same reference, made independent of the working directory where it names a file."""
    if not names_file(reference):
        return reference
    path, _, name = reference.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{name}"


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"'{reference}' names no Python object. Write path/to/file.py:name or module:name.")
    module = _import_file(Path(source).expanduser()) if names_file(reference) else import_module(source)
    if not callable(getattr(module, name, None)):
        public = (known for known, value in vars(module).items() if callable(value))
        raise InputError(f"{source} has no function or class named '{name}'.{nearest(name, public)}")
    return getattr(module, name)


def import_module(name: str, search_path: str = "") -> ModuleType:
    # Unlike `python -m`, a console script does not look in the working directory.
    _also_search(Path(search_path or "."))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"Could not import '{name}' ({describe(error)}). Install it, or add its folder to PYTHONPATH."
        ) from error


def _also_search(folder: Path) -> None:
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path, which starts from {Path.cwd()}.")
    path = path.resolve()
    name = "_reverie_file_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _also_search(path.parent)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"Could not import {path} ({describe(error)}). Fix that file.") from error
    return module
