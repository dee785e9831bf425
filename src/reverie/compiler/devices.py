"""Where a program runs.

XLA's CPU client passes a program's operations between its threads, which costs a small network a quarter of its time.
A client's threads are fixed when it is made, so such a program gets a client of its own, with one.
"""

import functools
import math
from typing import Any

import jax
from jax.extend import core

from reverie.compiler.runtime import choosing_threads, chosen_threads, usable_cores, visible_cores
from reverie.errors import InputError, missing_extra

# A second thread wins more than it costs only where there is much to multiply, and mostly in large products.
MAX_ONE_THREAD_FLOPS = 25e6
LARGE_PRODUCT_FLOPS, LARGE_KERNEL_FLOPS = 2e6, 8e6
MAX_HOSTED_FLOPS = 200e6  # in place of the first, where the environments take a core
MAX_CLIENTS = 4  # a program is lowered and compiled again for each


def find_device(kind: str) -> Any:
    try:
        return jax.devices(None if kind == "auto" else kind)[0]
    except RuntimeError:
        advice = missing_extra("An NVIDIA card", "cuda")
        raise InputError(f"train.device = {kind}, but JAX finds none. Use auto. {advice}") from None


def devices_for(program: core.Jaxpr, at_once: int, cores: int) -> list[Any]:
    """A device for each of the calls of a program that run at once."""
    usual = jax.config.jax_default_device or jax.devices()[0]  # type: ignore[attr-defined]
    has_threads = cores > 1 or usable_cores() < visible_cores()
    can_choose = usual.platform == "cpu" and has_threads and at_once <= MAX_CLIENTS and not chosen_threads()
    if not can_choose or (at_once < cores and _gains_from_threads(program, MAX_ONE_THREAD_FLOPS)):
        return [usual] * at_once
    return [_own_cpu(index, threads=1) or usual for index in range(at_once)]


def background_device(program: core.Jaxpr, cores: int) -> Any:
    """One whose calls return at once, and run beside Python. A Python thread would have to share its lock."""
    usual = jax.config.jax_default_device or jax.devices()[0]  # type: ignore[attr-defined]
    if usual.platform != "cpu":
        return usual
    threads = chosen_threads() or (cores if _gains_from_threads(program, MAX_HOSTED_FLOPS) else 1)
    return _own_cpu(0, threads, asynchronous=True) or usual


def product_flops(program: core.Jaxpr, with_kernels: bool = True) -> list[int]:
    """Of each matrix product, convolution and fused kernel that it runs. A loop of unknown length counts once."""
    flops = []
    for equation in program.eqns:
        name, settings = equation.primitive.name, equation.params
        arrays: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if name == "dot_general":
            summed = math.prod(arrays[0].shape[axis] for axis in settings["dimension_numbers"][0][0])
            flops.append(2 * summed * arrays[2].size)
        elif name == "conv_general_dilated":
            summed = arrays[1].size // arrays[1].shape[settings["dimension_numbers"].rhs_spec[0]]
            flops.append(2 * summed * arrays[2].size // math.prod(settings["lhs_dilation"]))
        elif name == "reverie_kernel" and with_kernels and settings["kernel"].flops:
            flops += settings["kernel"].examples * [settings["kernel"].flops]
        for inner in core.jaxprs_in_params(settings):
            flops += settings.get("length", 1) * product_flops(inner, with_kernels)
    return flops


def _gains_from_threads(program: core.Jaxpr, max_flops: float) -> bool:
    plain, every = product_flops(program, with_kernels=False), product_flops(program)
    shared = sum(own for own in plain if LARGE_PRODUCT_FLOPS < own < LARGE_KERNEL_FLOPS)
    shared += sum(own for own in every if own >= LARGE_KERNEL_FLOPS)
    return max_flops < sum(every) < 2 * shared


@functools.cache
def _own_cpu(index: int, threads: int, asynchronous: bool = False) -> Any | None:
    """None if this jaxlib makes clients in another way."""
    try:
        from jaxlib.xla_client import make_cpu_client

        with choosing_threads(threads):
            client: Any = make_cpu_client(asynchronous=asynchronous, num_devices=1)
        return client.devices()[0]
    except (ImportError, TypeError):
        return None
