"""Process-wide settings of JAX that make small programs fast, and the options that programs are compiled with."""

import contextlib
import functools
import gc
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from reverie.compiler import cgroups
from reverie.compiler.cache import cache_folder
from reverie.compiler.memory import check_programs
from reverie.compiler.options import safe_options
from reverie.threads import in_threads

# The first pass drops optimisation barriers before fusion, when they are needed (JAX 0.10). The second splits each
# sum over more than 32 numbers into two slow operations.
_FEWER_PASSES = {"xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter"}
# Wide vectors, where the processor has them; and the loop emitter, which takes half the time of the MLIR ones.
_QUICKER_CODE = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_use_fusion_emitters": False}
_CHOOSING_THREADS = threading.Lock()
POLL_SECONDS = 1e-3


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing make so many objects that looking for garbage takes a tenth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
@collector_paused()
def configure() -> None:
    """Call before JAX runs anything: it reads some of these only then. Each yields to the user's own."""
    import jax

    # Handing a call to another thread costs more than a small network's whole step.
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    threads = chosen_threads() or visible_cores()
    if jax.config.jax_compilation_cache_dir is None and (folder := cache_folder(threads)):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compile_programs(programs: Sequence[Any], at_once: int = 1) -> list[Any]:
    """Compiles lowered functions for the default device, in parallel. Memory must hold `at_once` calls of any one."""
    import jax

    device = jax.config.jax_default_device or jax.devices()[0]  # type: ignore[attr-defined]

    def compile_one(lowered: Any) -> Any:
        # Not every XLA has those options, and JAX 0.10 cannot keep a barrier in a tiny loop.
        for faster in (_FEWER_PASSES | _QUICKER_CODE, _FEWER_PASSES) if device.platform == "cpu" else ():
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                return lowered.compile(safe_options() | faster)
        return lowered.compile(safe_options())

    compiled = in_threads(compile_one, programs)
    check_programs(compiled, at_once, device)
    return compiled


def poll_briefly(array: Any) -> None:
    """Before a wait for it. Linux may put a thread that often sleeps on the core of the one that wakes it."""
    deadline = time.perf_counter() + POLL_SECONDS
    while not array.is_ready() and time.perf_counter() < deadline:
        os.sched_yield()


def chosen_threads() -> int:
    """By the user; 0 if none."""
    with _CHOOSING_THREADS:
        chosen = os.environ.get("PJRT_NPROC", "")
    return int(chosen) if chosen.isdecimal() else 0


@contextlib.contextmanager
def choosing_threads(count: int) -> Iterator[None]:
    """For a CPU client that is made meanwhile. XLA reads them from the environment alone."""
    with _CHOOSING_THREADS:
        before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), str(count)
        try:
            yield
        finally:
            del os.environ["PJRT_NPROC"]
            os.environ.update({} if before is None else {"PJRT_NPROC": before})


def usable_cores() -> int:
    return min([visible_cores(), *cgroups.cpu_quotas()])


def visible_cores() -> int:
    """XLA makes a thread for each, whatever the quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
