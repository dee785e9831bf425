"""The user's own code, on its way to a node that shares no disk with this machine."""

import functools
import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from reverie import plugins
from reverie.settings.config import RunConfig
from reverie.settings.provenance import code_files, is_users

Files = dict[str, bytes]


class Code(NamedTuple):
    """Each path is the absolute one, without its root."""

    files: Files
    search_path: list[str]


def code_to_send(config: RunConfig, is_of_script: bool = False) -> Code:
    """Only what is imported: a neighbouring file may hold anything. A script may use any module that it has loaded."""
    found = [file for files in code_files(config).values() for file in files]
    paths, roots = {file.path for file in found}, dict.fromkeys(file.root for file in found)
    searched = [*roots, *(Path(folder).absolute() for folder in sys.path if is_of_script)]
    # Trying the environment has also run the imports whose names are computed.
    for name, module in list(sys.modules.items()):
        path = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        stem = path.parent if path.stem == "__init__" else path.with_suffix("")
        for root in searched if is_users(name, path) else ():
            if stem == root.joinpath(*name.split(".")):
                paths.add(path)
                roots[root] = None
    return Code({_rootless(path): path.read_bytes() for path in paths}, list(map(_rootless, roots)))


def install(code: Code) -> None:
    """In a worker, whose imports and references then find it."""
    mirror = Path(_mirror().name)
    os.environ[plugins.MIRROR] = str(mirror)
    write_files(mirror, code.files)
    # Ahead of any other version that the node has installed.
    sys.path[:0] = [str(mirror / own) for own in code.search_path if str(mirror / own) not in sys.path]
    importlib.invalidate_caches()


def write_files(root: Path, files: Files) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


@functools.cache
def _mirror() -> tempfile.TemporaryDirectory[str]:
    """One for a worker's whole life, because the modules that it has imported stay."""
    return tempfile.TemporaryDirectory(prefix="reverie-code-")


def _rootless(path: Path) -> str:
    return path.relative_to(path.anchor).as_posix()
