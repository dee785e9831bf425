"""Brings what an earlier release stored into the present format, so that no other code knows the old ones."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from reverie.errors import InputError

Arrays = Mapping[str, np.ndarray]
Header = dict[str, Any]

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


def upgraded_arrays(arrays: Arrays, header: Header, version: int) -> tuple[Arrays, Header]:
    """The header lists the arrays that are kept in chunks, under their names."""
    if version > 1:
        return arrays, header
    chunked = header.get("chunks", {}).get("arrays", {})
    upgraded = {**arrays, **_lacked_by_format_1(arrays, chunked)}
    names = {name: _present_name(name, arrays) for name in upgraded}
    if chunked:
        header = {**header, "chunks": header["chunks"] | {"arrays": {names[name]: chunked[name] for name in chunked}}}
    return {names[name]: array for name, array in upgraded.items()}, header


def _lacked_by_format_1(arrays: Arrays, chunked: Mapping[str, Any]) -> Arrays:
    added = {}
    for name, array in arrays.items():
        if found := re.fullmatch(r"(.*rewards)/(size|sum_moments)/mean", name):
            # Its statistics took in every reward, so it goes on believing them all.
            added[f"{found[1]}/peaks/sizes"] = np.full((*array.shape, 3), 1e36, np.float32)
            added[f"{found[1]}/peaks/wait"] = np.zeros(array.shape, np.int32)
        if name.endswith("finals/age"):
            shape = chunked[name]["shape"] if name in chunked else array.shape
            added[name.removesuffix("finals/age") + "final_rows"] = np.zeros(shape, np.int32)
        if found := re.fullmatch(r"(.*/learner/agent(?:/value)?)/(target/network/.*|reward_range)", name):
            added[f"{found[1]}/updates"] = arrays.get(f"{found[1]}/optimiser/count", np.ones((), np.int32))
    return added


def _present_name(name: str, arrays: Arrays) -> str:
    """The built-in agents stored one array of extras, with no name. A user's agent keeps its own."""
    if found := re.fullmatch(r"(.*/learner)/replay/(real/|walked/)?ring/extras", name):
        if f"{found[1]}/agent/scale/variance" in arrays:
            return f"{name}/behaviour"
        if any(re.match(rf"{found[1]}/agent/(value/)?actor/online/network/", other) for other in arrays):
            return f"{name}/head_mask"
    return name
