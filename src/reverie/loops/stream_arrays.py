"""Streams as the arrays of a checkpoint."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.streams import Acted, Stream, Streams
from reverie.spaces.data import Transition
from reverie.storage.arrays import Arrays, filled, loaded, named, under, within

STEPS = ("newest", "earlier", "acted")  # what a stream may or may not have


def streams_as_arrays(streams: Streams) -> Arrays:
    tables: dict[str, list[Any]] = {
        "ready": streams.ready,
        "open": [
            (number, own.memory, own.frame, own.has_mask, own.total_reward) for number, own in streams.open.items()
        ],
    }
    for name in STEPS:
        tables[name] = [(number, step) for number, own in streams.open.items() if (step := getattr(own, name))]
    arrays = {f"{name}/count": np.array(len(rows)) for name, rows in tables.items()}
    for name, rows in tables.items():
        arrays |= under(name, named(_stacked(rows))) if rows else {}
    return arrays


def streams_from_arrays(arrays: Arrays, programs: HostedPrograms) -> Streams:
    block, number = programs.blank_block, np.int32(0)
    extras = jax.tree.map(lambda leaf: leaf[0], block.extras)
    step: Transition = jax.tree.map(lambda leaf: leaf[0, 0], block._replace(extras=None))._replace(extras=extras)
    memory = jax.tree.leaves(programs.template.memory)

    def rows(name: str, example: Any) -> list[Any]:
        saved = loaded(within(name, arrays))
        if not (count := int(saved["count"])):
            return []
        shapes = jax.tree.map(lambda leaf: np.broadcast_to(np.zeros((), leaf.dtype), (count, *leaf.shape)), example)
        table = filled(shapes, saved)
        return [jax.tree.map(lambda leaf, row=row: _plain(leaf[row]), table) for row in range(count)]

    streams = Streams({}, rows("ready", step))
    for own, leaves, *rest in rows("open", (number, memory, step.observation, np.True_, np.float64(0))):
        streams.open[own] = Stream(programs.memory_on_device(leaves), *rest)
    for name, example in zip(STEPS, (step, step, Acted(step.observation, step.action, extras, memory)), strict=True):
        for own, saved in rows(name, (number, example)):
            if isinstance(saved, Acted):
                saved = saved._replace(memory=programs.memory_on_device(saved.memory))
            streams.open[own] = streams.open[own]._replace(**{name: saved})
    return streams


def _stacked(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *rows)


def _plain(value: Any) -> Any:
    return value.item() if np.ndim(value) == 0 else value
