"""Writes episodes as a table that `fit` reads with no flag."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reverie.errors import InputError
from reverie.spaces.observations import Part, Spaces

BLOCK_ROWS = 2**16


class Recorded(NamedTuple):
    """One episode, as the environment gave it. There is one more observation and mask than there are steps."""

    observations: list[Any]
    masks: list[np.ndarray]  # empty if there are none beside the observation
    actions: list[Any]
    choices: list[np.ndarray]  # each action as a row of numbers
    rewards: list[float]
    terminated: bool


def columns_of(part: Part) -> list[str]:
    """Its names start with a letter, so no spreadsheet takes one for a formula."""
    stem = ".".join(["observation", *map(str, part.path)])
    return [stem + "".join(f"[{place}]" for place in index) for index in np.ndindex(part.shape)]


def write_table(path: Path, spaces: Spaces, episodes: Iterable[Recorded]) -> None:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    if texts := [part.name for part in spaces.parts if part.words]:
        raise InputError(f"{texts[0]} is a text, and a log holds numbers. Wrap the environment so that it gives those.")
    with contextlib.ExitStack() as scope:
        writer, waiting = None, list[dict[str, np.ndarray]]()
        names: list[str] = []

        def flush() -> None:
            nonlocal writer
            has_cuts = any(
                own["truncated"][-1] for own in waiting
            )  # their last steps would be lost without next_ columns
            names[:] = names or [name for name in waiting[0] if has_cuts or not name.startswith("next_")]
            table = pa.table({name: np.concatenate([own[name] for own in waiting]) for name in names})
            kind = CSVWriter if path.suffix.lower() == ".csv" else ParquetWriter
            writer = writer or scope.enter_context(kind(str(path), table.schema))
            writer.write_table(table)
            waiting.clear()

        rows = 0
        for number, episode in enumerate(episodes):
            waiting.append(_columns(spaces, number, episode))
            if (rows := rows + len(episode.rewards)) >= BLOCK_ROWS:
                rows = 0
                flush()
        if waiting:
            flush()


def _columns(spaces: Spaces, number: int, episode: Recorded) -> dict[str, np.ndarray]:
    steps, seen = len(episode.rewards), dict[str, np.ndarray]()
    for part in spaces.parts:
        table = np.array([np.ravel(part.find(own)) for own in episode.observations])
        is_whole = part.role == "codes" or part.dtype == "uint8"
        table = table.astype(np.int64 if is_whole else np.result_type(table, np.float32))
        seen |= dict(zip(columns_of(part), table.T, strict=True))
    seen |= {f"action_mask[{index}]": own for index, own in enumerate(np.array(episode.masks, np.int8).T)}
    choices, is_last = np.array(episode.choices).reshape(steps, -1).T, (np.arange(steps) == steps - 1).astype(np.int8)
    return {
        "episode": np.full(steps, number),
        **{name: own[:-1] for name, own in seen.items()},
        **{f"action[{index}]" if len(choices) > 1 else "action": own for index, own in enumerate(choices)},
        "reward": np.array(episode.rewards),
        "terminated": is_last * episode.terminated,
        "truncated": is_last * (not episode.terminated),
        **{f"next_{name}": own[1:] for name, own in seen.items()},
    }
