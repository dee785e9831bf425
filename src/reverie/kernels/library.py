"""Finds the build of the kernels that suits this processor, and tells XLA of them."""

import ctypes
import functools
from pathlib import Path

import jax

from reverie.errors import describe, warn
from reverie.kernels import build


class Library:
    def __init__(self, file: Path) -> None:
        self.file, self._code, self._targets = file, ctypes.CDLL(str(file)), dict[str, str]()
        jax.devices("cpu")  # before that, JAX would put registering off, and a refusal would stop it from starting
        self.target("dense")

    def target(self, kernel: str) -> str:
        """XLA's name for it. That holds the version, so a cached program never calls a kernel of another."""
        if kernel not in self._targets:
            name, handler = f"reverie_{kernel}_{self.file.stem}", getattr(self._code, f"reverie_{kernel}")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            self._targets[kernel] = name
        return self._targets[kernel]


@functools.cache
def load() -> Library | None:
    """None, with one warning, if there is no build to use."""
    baseline = build.BUILT / build.file_name("baseline")
    if baseline.exists():
        try:
            return Library(build.BUILT / build.file_name(best_instruction_set(baseline)))
        except (OSError, AttributeError, jax.errors.JaxRuntimeError) as error:
            reason = f"could not be loaded ({describe(error)})"
    else:
        reason = "were built from other sources" if any(build.BUILT.glob("*.so")) else "were not built"
    warn(
        f"The CPU kernels {reason}, so training is slower. To build them, run this in "
        "your clone of reverie, which also shows any error of the compiler: pip install -v -e ."
    )
    return None


def best_instruction_set(baseline: Path) -> str:
    ask = ctypes.CDLL(str(baseline)).best_instruction_set
    ask.restype = ctypes.c_char_p
    return str(ask().decode())
