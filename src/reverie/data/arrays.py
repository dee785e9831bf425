"""Reads a dict of arrays, whose observations may have any shape, or be a dict of arrays themselves."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from reverie.data.config import DataConfig
from reverie.data.raw import RawLog
from reverie.data.roles import plain
from reverie.data.tables import Table, read_table
from reverie.errors import InputError, describe

NAME = "the arrays"
_WHOLE = {
    "observation": ("observation", "observations", "obs", "states"),
    "next_observation": ("next_observation", "next_observations", "next_obs", "next_states"),
    "mask": ("action_mask", "action_masks"),
    "next_mask": ("next_action_mask", "next_action_masks"),
}


def holds_arrays(given: Mapping[Any, Any]) -> bool:
    """Otherwise it is a table, with a key for each column."""
    own = [value for key, value in given.items() if plain(str(key)) in _WHOLE["observation"]]
    return bool(own) and (
        isinstance(own[0], Mapping | tuple) or (hasattr(own[0], "__len__") and np.ndim(own[0][:1]) > 1)
    )


def read_arrays(given: Mapping[Any, Any], config: DataConfig) -> RawLog:
    entries, columns = {plain(str(key)): value for key, value in given.items()}, dict[str, np.ndarray]()
    try:
        whole = {
            role: _arrays(entries.pop(name)) for role, names in _WHOLE.items() for name in names if name in entries
        }
        for name, value in entries.items():
            table = np.asarray(value).reshape(len(value), -1)
            columns |= {f"{name}_{index}" if table.shape[1] > 1 else name: own for index, own in enumerate(table.T)}
    except (TypeError, ValueError) as error:
        raise InputError(f"Could not read {NAME} ({describe(error)}). Give each a row for each step.") from None
    lengths = {name: len(leaf) for name, own in (whole | columns).items() for leaf in jax.tree.leaves(own)}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
        raise InputError(f"The arrays differ in length ({counts}). Give each a row for each step.")
    shapes = {role: jax.tree.map(np.shape, own) for role, own in whole.items()}
    if shapes.get("next_observation", shapes["observation"]) != shapes["observation"]:
        raise InputError("The next observations are not shaped like the observations. Give them in the same form.")
    log = read_table(Table(NAME, list(columns), iter(pa.table(columns).to_batches())), config, needs_observation=False)
    log.reading = [line for line in log.reading if not line.startswith("observation")]
    log.reading += [f"left out, beside the observations: {', '.join(log.columns)}"] * bool(log.columns)
    log.observation, log.next_observation, log.columns = whole["observation"], whole.get("next_observation"), ()
    log.mask, log.next_mask = (
        whole[own].reshape(len(log.reward), -1) > 0 if own in whole else None for own in ("mask", "next_mask")
    )
    return log


def _arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _arrays(own) for key, own in value.items()}
    array = tuple(map(_arrays, value)) if isinstance(value, tuple) else np.asarray(value)
    if isinstance(array, np.ndarray) and (array.dtype.kind not in "biuf" or not array.ndim):
        raise ValueError(f"{value!r:.40} is no array of numbers")
    return array
