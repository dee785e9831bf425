"""Calls jax2onnx, around the parts of it that fail on JAX 0.12, and says whose fault a failure is."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax2onnx
import onnx
from jax2onnx.plugins import plugin_system  # type: ignore[import-untyped]

from reverie.errors import InputError, ReverieError, RunError, describe

OPSET = 21


def convert(function: Callable[..., Any], shapes: Sequence[jax.ShapeDtypeStruct]) -> onnx.ModelProto:
    """Whatever `function` has traced beforehand must have been traced under `jax.disable_jit` too."""
    # jax2onnx lowers a nested `jit` through a private class that JAX 0.12 has dropped, so none is left in.
    with _quiet(), _without_flax(), jax.disable_jit():
        return jax2onnx.to_onnx(function, shapes, model_name="policy", opset=OPSET)  # type: ignore[no-any-return]


def explained(error: Exception, own_code: Mapping[str, str]) -> ReverieError:
    """`own_code` is the user's torso and agent, by setting."""
    cause = f"{describe(error).splitlines()[0]:.300}"
    if own_code and isinstance(error, NotImplementedError):  # how jax2onnx reports an operation that it lacks
        return InputError(
            f"This policy uses an operation that jax2onnx cannot convert ({cause}). "
            f"Use a plainer one in {' or '.join(own_code.values())}, or act with reverie.load."
        )
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax2onnx", "jax", "onnxruntime"))
    return RunError(
        f"The conversion to ONNX failed ({cause}), with {versions}. These releases may not work together: "
        "upgrade jax2onnx, or export with an older JAX. reverie.load needs no conversion."
    )


@contextlib.contextmanager
def _without_flax() -> Iterator[None]:
    """The plugin for SiLU patches `flax.nnx`, which JAX 0.12 cannot import. SiLU converts without it."""
    plugin_system.import_all_plugins()
    plugin = plugin_system.PLUGIN_REGISTRY.pop("jax.nn.silu", None)
    try:
        yield
    finally:
        if plugin is not None:
            plugin_system.PLUGIN_REGISTRY["jax.nn.silu"] = plugin


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The converter logs a warning for each value whose type it leaves to the runtime."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
