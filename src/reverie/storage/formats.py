"""Brings what an earlier release stored into the present format, so that no other code knows the old ones."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from reverie.errors import InputError

FORMAT = 2  # of the run folder and everything in it

# Settings that format 1 lacked, with the values that do what it did.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {"agent": {"unbiased_mean": False}}


def check_format(source: str, version: Any) -> int:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{source} has format {version}, and this reverie reads up to {FORMAT}. Upgrade reverie.")
    return int(version)


def upgraded_settings(tables: Mapping[str, Any], version: int) -> dict[str, Any]:
    upgraded = dict(tables)
    for section, implied in _IMPLIED_BY_FORMAT_1.items() if version == 1 else ():
        if isinstance(given := tables.get(section), Mapping):
            upgraded[section] = implied | dict(given)
    return upgraded


def upgraded_arrays(arrays: Mapping[str, np.ndarray], header: Mapping[str, Any], version: int) -> dict[str, np.ndarray]:
    """Adds the state that format 1 lacked."""
    upgraded, chunked = dict(arrays), header.get("chunks", {}).get("arrays", {})
    for name, array in arrays.items() if version == 1 else ():
        if found := re.fullmatch(r"(.*rewards)/(size|sum_moments)/mean", name):
            # Its statistics took in every reward, so it goes on believing them all.
            upgraded[f"{found[1]}/peaks/sizes"] = np.full((*array.shape, 3), 1e36, np.float32)
            upgraded[f"{found[1]}/peaks/wait"] = np.zeros(array.shape, np.int32)
        if name.endswith("finals/age"):
            shape = chunked[name]["shape"] if name in chunked else array.shape
            upgraded[name.removesuffix("finals/age") + "final_rows"] = np.zeros(shape, np.int32)
    return upgraded
