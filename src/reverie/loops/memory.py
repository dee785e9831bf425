"""Refuses a run that cannot fit, before anything is allocated."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jax

from reverie.agents.protocol import Agent
from reverie.compiler.memory import NoRoom, free_bytes, in_words, spilling_variables
from reverie.config.layers import flat, value_of
from reverie.errors import InputError
from reverie.settings.config import RunConfig

MAX_CAPACITY = 1_000_000_000  # two laps of slots must fit an int32
SMALL_SIZE = 16  # no setting is too large for memory at a few times this

_NETWORK_SECTIONS = ("agent.", "net.", "ensemble.", "muesli.", "dyna.", "planner.")


def seed_bytes(agent: Agent) -> tuple[int, int]:
    """Of one seed's replay, and of its networks with their optimiser."""
    replay, state = jax.eval_shape(lambda: (agent.init_replay(), agent.init(jax.random.key(0))))
    return _bytes(replay), _bytes(state)


def check_memory(config: RunConfig, agent: Agent, device: Any) -> None:
    replay, weights = (config.train.seeds * size for size in seed_bytes(agent))
    free = free_bytes(device)
    if weights > free / 2:
        advice = _advice(config, "net.hidden", "train.seeds")
        raise InputError(f"The networks need {in_words(weights)}, and {in_words(free)} of memory is free. {advice}")
    if replay + weights > free:
        fitting = int(0.8 * config.replay.capacity * (free - weights) / replay)
        variables = spilling_variables(device, replay + weights)
        raise InputError(
            f"The replay needs {in_words(replay)} ({config.replay.capacity:,} transitions for each of "
            f"{config.train.seeds} seed(s)), and {in_words(free)} of memory is free. "
            f"Lower replay.capacity to {fitting:,} or less."
            + (variables and f" Or start with {variables}, which keeps the rest in the host's memory, and is slower.")
        )
    if config.replay.capacity > MAX_CAPACITY:
        raise InputError(
            f"A replay of {in_words(replay)} has too many slots. Lower replay.capacity to {MAX_CAPACITY:,}."
        )


@contextlib.contextmanager
def naming_sizes(config: RunConfig) -> Iterator[None]:
    """Adds the settings to lower to a refusal by `check_programs`."""
    try:
        yield
    except NoRoom as error:
        advice = _advice(config, "train.batch_size", "net.hidden", "env.num_envs", "train.seeds")
        raise InputError(f"{error} {advice}") from None


def _advice(config: RunConfig, *usual: str) -> str:
    """Names the sizes that are far above their defaults, or else the `usual` ones."""
    defaults, ratios = flat(RunConfig()), {}
    for key, value in flat(config).items():
        if key in usual or (key.startswith(_NETWORK_SECTIONS) and not key.endswith(("_period", "_steps"))):
            ratios[key] = _extent(value) / max(_extent(defaults[key]), SMALL_SIZE)
    least = max(4, max(ratios.values()) / 100)
    named = [key for key in sorted(ratios, key=ratios.__getitem__, reverse=True) if ratios[key] >= least]
    return f"Lower {' or '.join(named or [key for key in usual if value_of(config, key) != 1])}."


def _extent(value: Any) -> int:
    return sum(own for own in (value if isinstance(value, list) else [value]) if type(own) is int)


def _bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
