import os
import subprocess
import sys

import pytest
import zstandard

from reverie.compiler import cache

PROGRAM = """
import jax
from reverie.compiler import runtime
runtime.configure()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: 2 * x)(1.0)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PJRT_NPROC", "1")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    return cache.cache_folder(1)


def test_of_what_jax_wrote_a_torn_entry_goes_and_a_whole_one_stays(folder):
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    whole = sorted(folder.glob("*-cache"))
    data = whole[0].read_bytes()
    for length in (0, 3, len(data) // 2, len(data) - 1):
        (folder / "torn-cache").write_bytes(data[:length])
        assert sorted(cache.cache_folder(1).glob("*-cache")) == whole


def test_the_least_used_entries_go_whatever_their_number_of_threads(folder, monkeypatch):
    data, other = zstandard.compress(b"program"), cache.cache_folder(2)
    times = {folder / "read-cache": (40, 10), other / "new-cache": (30, 30), other / "idle-cache": (20, 20)}
    for path, accessed_and_modified in times.items():
        path.write_bytes(data)
        os.utime(path, accessed_and_modified)
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * len(data))
    cache.cache_folder(1)
    assert [path.exists() for path in times] == [True, True, False]
