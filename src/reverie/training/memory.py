"""Refuses a run that cannot fit, before anything is allocated."""

import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from reverie.agents.protocol import Agent
from reverie.errors import InputError
from reverie.training.config import RunConfig

CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
MAX_CAPACITY = 1_000_000_000  # two laps of slots must fit an int32


def check_memory(config: RunConfig, agent: Agent, device: Any) -> None:
    replay = config.train.seeds * _bytes(jax.eval_shape(lambda: agent.init_replay()))
    weights = config.train.seeds * _bytes(jax.eval_shape(lambda: agent.init(jax.random.key(0))))
    free = free_bytes(device)
    if weights > free / 2:
        raise InputError(f"The networks need {_size(weights)}, and {_size(free)} of memory is free. Lower net.hidden.")
    if replay + weights > free:
        fitting = int(0.8 * config.replay.capacity * (free - weights) / replay)
        raise InputError(
            f"The replay needs {_size(replay)} ({config.replay.capacity:,} transitions for each of "
            f"{config.train.seeds} seed(s)), and {_size(free)} of memory is free. "
            f"Lower replay.capacity to {fitting:,} or less."
        )
    if config.replay.capacity > MAX_CAPACITY:
        raise InputError(f"A replay of {_size(replay)} has too many slots. Lower replay.capacity to {MAX_CAPACITY:,}.")


def free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    free = psutil.virtual_memory().available
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(path.read_text()) - psutil.Process().memory_info().rss)
    return int(free)


def _bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
