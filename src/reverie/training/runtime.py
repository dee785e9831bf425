"""Process-wide settings of JAX that make small programs fast. Each yields to the user's own."""

import functools
import os
from pathlib import Path
from typing import Any

from reverie.errors import InputError


@functools.cache
def configure() -> None:
    """Call before JAX runs anything: it reads some of these only then."""
    import jax

    # Handing a call to another thread costs more than a small network's whole step.
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.jax_compilation_cache_dir is None and (folder := _cache_folder()):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compile_program(lowered: Any) -> Any:
    import json

    return lowered.compile(json.loads(os.environ.get("OPTS", "{}")))


def find_device(kind: str) -> Any:
    import jax

    try:
        return jax.devices(None if kind == "auto" else kind)[0]
    except RuntimeError:
        raise InputError(
            f"train.device = {kind}, but JAX finds none. Use auto; or, for an NVIDIA card, run in your clone of "
            'reverie: pip install ".[cuda]"'
        ) from None


def _cache_folder() -> Path | None:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reverie" / "jax"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None
