"""Which of the user's own files a run's results depend on. They are found by reading imports, and none is run."""

import ast
import codecs
import contextlib
import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from reverie import plugins
from reverie.config.layers import value_of
from reverie.settings.config import RunConfig

CODE_KEYS = ("agent.kind", "agent.loss_term", "net.torso", "optimiser.kind")  # beside env.id, these may name code


class CodeFile(NamedTuple):
    path: Path
    root: Path  # the folder from which it is imported


def code_digests(config: RunConfig) -> dict[str, str]:
    """A hash of the user's code as it is now, for each setting that names some. A copy elsewhere has the same."""
    return {
        key: hashlib.sha256(b"\0".join(_text(file.path) for file in files)).hexdigest()
        for key, files in code_files(config).items()
    }


def code_files(config: RunConfig) -> dict[str, list[CodeFile]]:
    """For each setting that names code of the user's: its file, and all of the user's that this imports."""
    found = {key: _reached_from(own, config.env.search_path) for key, own in code_references(config).items()}
    return {key: files for key, files in found.items() if files}


def code_references(config: RunConfig) -> dict[str, str]:
    """The settings that name code, as `file.py:name` or `module:name`."""
    references = {key: value_of(config, key) for key in ("env.id", *CODE_KEYS)}
    return {key: own for key, own in references.items() if ":" in own and not plugins.names_object(own)}


def code_key(config: RunConfig) -> tuple[str, ...]:
    """The same for configs that run the same files."""
    return (config.env.search_path, *map(str, code_references(config).items()))


def is_users(module: str, path: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.suffix == ".py" and not is_installed and not _is_reserved(module)


def _is_reserved(module: str) -> bool:
    top = module.partition(".")[0]
    return top in ("", "reverie", "__main__") or top in sys.stdlib_module_names


def _reached_from(reference: str, search_path: str) -> list[CodeFile]:
    source = reference.rpartition(":")[0]
    folders = [str(plugins.mirrored(Path(search_path)))] if search_path else []
    folders += [*sys.path, str(Path.cwd())]
    if plugins.names_file(reference):
        path = plugins.mirrored(Path(source).expanduser()).resolve()
        folders.insert(0, str(path.parent))
        files = [CodeFile(path, path.parent)] if path.is_file() else []
    else:
        files = list(_imported(source, folders))
    for file in files:  # which grows
        for level, module in _imports(_text(file.path)):
            package = file.path.relative_to(file.root).parts[:-level] if level else ()
            name = ".".join(filter(None, (*package, module)))
            known = {own.path for own in files}
            files += [own for own in _imported(name, folders) if own.path not in known]
    return files


def _imported(module: str, folders: Sequence[str]) -> Iterator[CodeFile]:
    """The user's files that importing `module` runs: its packages' and its own."""
    for depth, name in enumerate(() if _is_reserved(module) else module.split(".")):
        spec = PathFinder.find_spec(name, folders) or (None if depth else _by_hook(name))
        if spec is None:
            return
        if spec.origin:
            if not is_users(module, path := Path(spec.origin).absolute()):
                return
            yield CodeFile(path, path.parents[depth + (path.stem == "__init__")])
        folders = list(spec.submodule_search_locations or ())


def _by_hook(name: str) -> ModuleSpec | None:
    """An editable install may be on no path."""
    with contextlib.suppress(ImportError, ValueError):
        return importlib.util.find_spec(name)
    return None


@functools.lru_cache(maxsize=1024)
def _imports(text: bytes) -> list[tuple[int, str]]:
    """What may be a module, with the number of dots before it. Gymnasium's entry points count."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return []  # importing it will say what is wrong
    found = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                found += [(0, alias.name) for alias in names]
            case ast.ImportFrom(module, names, level):
                found += [(level, f"{module or ''}.{alias.name}".lstrip(".")) for alias in names]
            case ast.Constant(str(word)) if re.fullmatch(r"\w+(\.\w+)*:[\w./-]+", word):
                found.append((0, word.partition(":")[0]))
            case ast.Call(ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(str(word))]):
                found.append((0, word))
    return found


def _text(path: Path) -> bytes:
    with contextlib.suppress(OSError):  # importing it will say what is wrong
        return b"\n".join(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines())
    return b""
