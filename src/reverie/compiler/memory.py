"""How much memory is free, and whether compiled programs fit in it."""

from collections.abc import Sequence
from typing import Any

import psutil

from reverie.compiler import cgroups
from reverie.errors import InputError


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
    return min([psutil.virtual_memory().available, *cgroups.memory_left()])


def in_words(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
