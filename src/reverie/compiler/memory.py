"""How much memory is free, and whether compiled programs fit in it."""

import os
from collections.abc import Sequence
from typing import Any

import psutil

from reverie.compiler import cgroups
from reverie.errors import InputError

USUAL_SHARE = 0.75  # of a card's memory, that JAX takes at most
_SHARE_VARIABLES = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")  # JAX refuses both at once


class NoRoom(InputError):
    """Whoever knows the settings adds those to lower."""


def check_programs(programs: Sequence[Any], at_once: int, device: Any) -> None:
    """Only the compiler knows how much an update needs for its intermediate arrays."""
    free = free_bytes(device)
    for stats in filter(None, (program.memory_analysis() for program in programs)):
        state = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
        if at_once * (state + stats.temp_size_in_bytes) > free:
            raise NoRoom(
                f"Training needs {in_words(at_once * stats.temp_size_in_bytes)} to work in, beside "
                f"{in_words(at_once * state)} for its networks and replay, and {in_words(free)} of memory is free."
            )


def free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return free_on_host()


def free_on_host() -> int:
    return min([psutil.virtual_memory().available, *cgroups.memory_left()])


def memory_share() -> tuple[str, float]:
    """The variable that limits this process's share of a card, and that share."""
    name = next((own for own in _SHARE_VARIABLES if os.environ.get(own)), _SHARE_VARIABLES[-1])
    return name, float(os.environ.get(name) or USUAL_SHARE)


def spilling_variables(device: Any, size: int) -> str:
    """Those with which a card holds `size` bytes, by paging into the host's memory. Empty if that cannot help.

    XLA reads them once, as JAX starts, which is before a run's size is known.
    """
    if device.platform != "gpu" or size > free_on_host():
        return ""
    name, share = memory_share()
    card = device.memory_stats()["bytes_limit"] / share
    return f"TF_FORCE_UNIFIED_MEMORY=1 {name}={size / card + 0.5:.1f}"  # with half a card to work in


def in_words(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
