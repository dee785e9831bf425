"""Compiles the kernels, once for each instruction set that a processor of this kind may have.

The install runs this file on its own, so it imports nothing of reverie. With `ziglang` installed,
`python -m reverie.kernels.build` builds them in place.
"""

import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).with_name("native")
BUILT = Path(__file__).with_name("built")

COMPILER = (sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-s")
# No fast maths, which would lose NaNs and reorder sums.
FLAGS = (
    *("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-exceptions", "-fno-rtti"),
    *("-shared", "-fPIC", "-fvisibility=hidden"),
)
X86_SETS = {"avx2": ("-mavx2", "-mfma"), "avx512": ("-mavx2", "-mfma", "-mavx512f", "-mavx512vl")}


def version() -> str:
    """A digest of all that decides what the kernels compute."""
    files = [Path(__file__), *sorted(SOURCES.glob("*.h")), *sorted(SOURCES.glob("*.cc"))]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:12]


def file_name(instruction_set: str) -> str:
    """It holds the version, so that a build of other sources is never found."""
    return f"{instruction_set}_{version()}.so"


def instruction_sets() -> dict[str, tuple[str, ...]]:
    """Each with its flags. The baseline is SSE2 on x86, and NEON on ARM."""
    return {"baseline": ()} | (X86_SETS if platform.machine().lower() in ("x86_64", "amd64") else {})


def compile_library(target: Path, command: tuple[str, ...]) -> None:
    """`command` is a compiler with any flags of its own. Zig leaves its cache beside the `target`."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib, which has XLA's header, is not installed")
    headers = Path(jaxlib.origin).with_name("include")
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(target.with_name("cache")))
    words = [*command, *FLAGS, f"-I{headers}", str(SOURCES / "library.cc"), "-o", str(target)]
    subprocess.run(words, env=os.environ | caches, check=True)


def build(folder: Path = BUILT) -> list[Path]:
    """Replaces the libraries in `folder`, all or none."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts, ThreadPoolExecutor() as threads:
        commands = {Path(drafts, file_name(name)): COMPILER + flags for name, flags in instruction_sets().items()}
        list(threads.map(compile_library, commands, commands.values()))
        libraries = [draft.replace(folder / draft.name) for draft in commands]
    for stale in set(folder.glob("*.so")) - set(libraries):
        stale.unlink()
    return libraries


if __name__ == "__main__":
    print(*build(), sep="\n")
