"""Runs a function with each build of the kernels that this processor can run, and without any."""

import functools
import os
import re
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from reverie.compiler.backend import plain_operations
from reverie.kernels import build, library


@functools.cache
def libraries():
    if folder := os.environ.get("REVERIE_TESTED_KERNELS"):
        files = sorted(Path(folder).glob("*.so"))
    else:
        names = list(build.instruction_sets())
        best = library.best_instruction_set(build.BUILT / build.file_name("baseline"))
        files = [build.BUILT / build.file_name(name) for name in names[: names.index(best) + 1]]
    assert files
    return [library.Library(file) for file in files]


def with_kernels(function, *arguments):
    """A program for each build."""
    programs = []
    for own in libraries():
        with mock.patch.object(library, "load", return_value=own):
            lowered = jax.jit(lambda *given: function(*given)).lower(*arguments)
        assert re.search(rf"@reverie_\w+{own.file.stem}", lowered.as_text()), "no kernel is called"
        programs.append(lowered.compile())
    return programs


def without_kernels(function, *arguments):
    with plain_operations():
        lowered = jax.jit(lambda *given: function(*given)).lower(*arguments)
    assert "@reverie_" not in lowered.as_text()
    return lowered.compile()


def assert_agree(function, *cases, tolerance=1e-5):
    """The cases are tuples of arguments, all of the same shapes. NaNs and infinities must be in the same places."""
    plain, programs = without_kernels(function, *cases[0]), with_kernels(function, *cases[0])
    for arguments in cases:
        expected = plain(*arguments)
        for program in programs:
            jax.tree.map(functools.partial(_assert_close, tolerance), program(*arguments), expected)


def _assert_close(tolerance, found, expected):
    scale = np.abs(np.asarray(expected)[np.isfinite(expected)]).max(initial=0)
    slack = tolerance * scale if np.issubdtype(expected.dtype, np.floating) else 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=slack, strict=True)


def normals(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return tuple(random.standard_normal(shape, np.float32) for shape in shapes)


def spoilt(arguments, values=(np.nan, np.inf, -np.inf)):
    """Copies of the arguments, each with one value that is not finite in one array of floats."""
    leaves, structure = jax.tree.flatten(arguments)
    for index, leaf in enumerate(leaves):
        for value in values if leaf.dtype == np.float32 else ():
            copy = np.array(leaf)
            copy.flat[copy.size // 2] = value
            yield jax.tree.unflatten(structure, [*leaves[:index], copy, *leaves[index + 1 :]])


def with_gradients(function):
    """Its results, and the gradients of all its arguments for a fixed, uneven sum of them."""

    def both(*arguments):
        results, pull_back = jax.vjp(function, *arguments)
        weights = jax.tree.map(lambda leaf: normals(leaf.shape, seed=1)[0], results)
        return results, pull_back(weights)

    return both
