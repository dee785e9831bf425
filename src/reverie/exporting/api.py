"""`reverie.export`. This module imports without the onnx extra."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reverie.destinations import as_path, check_destination
from reverie.errors import require


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    which: str = "last",
    env: str | Callable[..., Any] | None = None,
    replace: bool = False,
    trust_code: bool = False,
    code_dir: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes the policy that `reverie.load` would give as an ONNX file, and returns the file's path.

    `env` is an id or a factory, for a policy that learned from rendered frames and whose environment has moved.
    `replace` overwrites a file that exists. The other arguments are those of `reverie.load`.
    """
    require("reverie export", "onnx", "jax2onnx", "onnxruntime")
    path = as_path(out, "the name of a file that ends in .onnx as `out`")
    check_destination(path, (".onnx",), replace)
    from reverie.exporting.onnx_file import write_policy
    from reverie.settings.factories import held_env
    from reverie.settings.policy_file import open_policy
    from reverie.storage.folder import RunFolder

    saved = open_policy(run, seed, which, trust_code, code_dir, may_render=env is None)
    write_policy(saved, path, held_env(RunFolder(run)) if env is None else env)
    return path
