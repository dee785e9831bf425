import shutil
import subprocess

import jax
import numpy as np
import pytest

from reverie.errors import ReverieWarning
from reverie.kernels import build, library
from reverie.kernels.dense import dense


@pytest.fixture
def own_folders(tmp_path, monkeypatch):
    """Copies of the sources and of the libraries, which a test may change."""
    for name in ("SOURCES", "BUILT"):
        monkeypatch.setattr(build, name, shutil.copytree(getattr(build, name), tmp_path / name))
    library.load.cache_clear()
    yield
    library.load.cache_clear()


def edit_a_source():
    with (build.SOURCES / "dense.h").open("a") as source:
        source.write("\n")


def tear_the_libraries():
    for file in build.BUILT.glob("*.so"):
        file.write_text("torn")


def test_the_install_built_every_instruction_set_and_the_best_is_chosen():
    assert {file.name for file in build.BUILT.glob("*.so")} == set(map(build.file_name, build.instruction_sets()))
    features = np._core._multiarray_umath.__cpu_features__
    best = "avx512" if features["AVX512VL"] else "avx2" if features["AVX2"] and features["FMA3"] else "baseline"
    assert library.load().file.name == build.file_name(best)


def test_a_program_names_the_version_of_its_kernels():
    program = jax.jit(lambda x: dense(x, x, x[0])).lower(np.ones((2, 2), np.float32))
    assert build.version() in program.as_text()


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (edit_a_source, "were built from other sources"),
        (lambda: shutil.rmtree(build.BUILT), "were not built"),
        (tear_the_libraries, "could not be loaded"),
    ],
)
def test_without_a_fitting_build_the_plain_version_runs_after_one_warning(own_folders, mishap, reason):
    mishap()
    with pytest.warns(ReverieWarning, match=f"{reason}.*pip install") as caught:
        y = jax.jit(lambda x: dense(dense(x, x, x[0]), x, x[0]))(np.ones((2, 2), np.float32))
    assert len(caught) == 1 and y.tolist() == [[7, 7], [7, 7]]


def test_a_build_that_fails_leaves_the_earlier_one(own_folders, monkeypatch):
    before = sorted(build.BUILT.iterdir())
    edit_a_source()
    monkeypatch.setattr(build, "COMPILER", ("false",))
    with pytest.raises(subprocess.CalledProcessError):
        build.build(build.BUILT)
    assert sorted(build.BUILT.iterdir()) == before
