"""`reverie.export`. This module imports without the onnx extra."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reverie.destinations import check_destination
from reverie.errors import InputError, require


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
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"run = {run!r:.60} is not a run. Give a Run, a run folder or a policy file.")
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out = {out!r:.60} is not a path. Give the name of a file that ends in .onnx.")
    path = Path(out).expanduser()
    check_destination(path, (".onnx",), replace)
    from reverie.exporting.onnx_file import write_policy
    from reverie.settings.policy_file import open_policy

    write_policy(open_policy(run, seed, which, trust_code, code_dir, may_render=env is None), path, env)
    return path
