import os

import jax
import numpy as np
import pytest

from reverie.compiler import devices
from reverie.errors import InputError

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="other devices have no threads to choose")


@pytest.fixture(autouse=True)
def threads_not_chosen(monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)


def powers(side, count):
    def power(matrix):
        return jax.lax.scan(lambda x, _: (x @ matrix, None), matrix, length=count)[0]

    return jax.make_jaxpr(power)(np.zeros((side, side), np.float32)).jaxpr


def test_products_are_counted_once_for_each_turn_of_a_loop():
    assert devices.product_flops(powers(5, 3)) == [2 * 5**3] * 3


def test_a_convolution_counts_a_whole_kernel_for_each_output():
    images, kernels = np.zeros((2, 3, 8, 8), np.float32), np.zeros((5, 3, 4, 4), np.float32)
    program = jax.make_jaxpr(lambda: jax.lax.conv(images, kernels, (2, 2), "VALID"))().jaxpr
    assert devices.product_flops(program) == [2 * (3 * 4 * 4) * (2 * 5 * 3 * 3)]


@pytest.mark.parametrize(
    ("side", "count", "at_once", "cores", "has_own"),
    [
        (16, 10, 1, 2, True),
        (16, 10_000, 1, 2, True),
        (256, 10, 1, 2, False),
        (256, 10, 2, 2, True),
        (16, 10, 1, 1, False),
        (16, 10, 8, 8, False),
    ],
)
def test_only_large_products_with_a_core_to_spare_keep_their_threads(side, count, at_once, cores, has_own):
    found = devices.devices_for(powers(side, count), at_once, cores)
    assert len(found) == at_once
    assert len(set(found) - {jax.devices()[0]}) == at_once * has_own
    assert "PJRT_NPROC" not in os.environ


def test_a_device_that_is_absent_gets_the_ways_out():
    with pytest.raises(InputError, match=r"train.device = gpu.*Use auto.*pip install -e .*\[cuda\]"):
        devices.find_device("gpu")


def test_a_number_of_threads_that_the_user_has_set_stands(monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "3")
    assert devices.devices_for(powers(16, 1), 1, 2) == [jax.devices()[0]]
    assert os.environ["PJRT_NPROC"] == "3"
