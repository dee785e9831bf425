import gc
from unittest import mock

import jax
import numpy as np
import pytest

from reverie.compiler import options, runtime


def mixed(weights, objects):
    return (weights[:, None] * objects[:, :, :, None]).sum(axis=2)


@pytest.mark.parametrize("is_loop", [False, True])
@pytest.mark.shipped_compiler
def test_a_large_sum_of_products_of_broadcast_arrays_is_right(is_loop):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(2, size, 25, 500)).astype(np.float32) for size in (25, 8)]
    program = runtime.compile_programs([jax.jit(mixed).lower(*arrays)])[0] if is_loop else options.jit(mixed)
    np.testing.assert_allclose(program(*arrays), mixed(*arrays), atol=1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="other devices get no such options")
def test_an_option_that_xla_does_not_know_costs_no_other(monkeypatch):
    monkeypatch.setattr(runtime, "_QUICKER_CODE", {"xla_cpu_no_such_option": 1})
    lowered = mock.Mock(wraps=jax.jit(lambda x: 2 * x).lower(1.0))
    assert runtime.compile_programs([lowered])[0](3.0) == 6
    assert "xla_disable_hlo_passes" in lowered.compile.call_args.args[0]


@pytest.mark.parametrize("was_enabled", [False, True])
def test_the_garbage_collector_is_left_as_it_was_even_after_an_error(was_enabled):
    try:
        (gc.enable if was_enabled else gc.disable)()
        with pytest.raises(KeyError), runtime.collector_paused():
            raise KeyError(during := gc.isenabled())
        assert (during, gc.isenabled()) == (False, was_enabled)
    finally:
        gc.enable()
