"""Compiling is most of the tests' time, so `--quick-compiler` asks XLA to do less of it."""

import gc
import os
import subprocess
import sys

import offline

QUICK_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_use_fusion_emitters=false",
]


def pytest_addoption(parser):
    parser.addoption("--quick-compiler", action="store_true", help="optimise less, here and in subprocesses")


def pytest_configure(config):
    offline.enforce()
    gc.set_threshold(200_000, 20, 20)  # tracing makes many objects and little garbage
    is_worker = hasattr(config, "workerinput")  # which inherits the flags
    if config.getoption("--quick-compiler") and not is_worker:
        flags = {"XLA_FLAGS": " ".join([*QUICK_FLAGS, os.environ.get("XLA_FLAGS", "")])}
        # A flag that this version of XLA lacks ends the process, so another process tries them first.
        probe = [sys.executable, "-c", "import jax; jax.numpy.ones(2)"]
        if subprocess.run(probe, env=os.environ | flags, capture_output=True).returncode == 0:
            os.environ.update(flags)

    import jax  # which reads those flags

    # As reverie sets it, but before a test module starts JAX. Otherwise JAX 0.12 runs every program on another thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
