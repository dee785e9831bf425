"""Brings what an earlier release stored into the present format, so that no other code knows the old ones."""

import contextlib
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from reverie.config.layers import dotted
from reverie.errors import InputError

Arrays = Mapping[str, np.ndarray]
Header = dict[str, Any]

FORMAT = 2  # of the run folder and everything in it

# Settings that format 1 lacked, with the values that do what it did.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {
    "agent": {"unbiased_mean": False},
    "env": {"candidates": "off", "factored": "off"},
}
# Its settings that are gone. They only chose what is logged, and all of that now is.
_ONLY_IN_FORMAT_1 = {"dyna": "diagnostics", "log": "images_seen"}


def check_format(source: str, version: Any) -> int:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{source} has format {version}, and this reverie reads up to {FORMAT}. Upgrade reverie.")
    return int(version)


def upgraded_settings(tables: Mapping[str, Any], version: int) -> dict[str, Any]:
    upgraded = dict(tables)
    for section, implied in _IMPLIED_BY_FORMAT_1.items() if version == 1 else ():
        if isinstance(given := tables.get(section), Mapping):
            upgraded[section] = implied | dict(given)
    for section, gone in _ONLY_IN_FORMAT_1.items() if version == 1 else ():
        if isinstance(given := upgraded.get(section), Mapping):
            upgraded[section] = {name: value for name, value in given.items() if name != gone}
    return upgraded


def upgraded_header(header: Header, version: int) -> Header:
    """As far as that needs nothing but the header itself."""
    if version > 1 or "spaces" not in header:
        return header
    spaces = header["spaces"]
    parts = [{"cropped": len(part["shape"]) > 1 and part["role"] != "vector"} | part for part in spaces["parts"]]
    actions = {"mask_search": "info", "entries": []} | spaces["actions"]
    return header | {"spaces": {"dropped": [], "clipped": True} | spaces | {"parts": parts, "actions": actions}}


def upgraded_archive(arrays: Arrays, header: Header, version: int, policies: Iterable[Header]) -> tuple[Arrays, Header]:
    """A checkpoint's header lists the arrays that are kept in chunks. `policies` are the headers of its run's."""
    if version > 1:
        return arrays, header
    header = upgraded_header(header, version)
    if "episodes_bytes" in header:  # a checkpoint
        header = header | {"tables": _least_rows(arrays), "settings": _settings_at(header["step"], policies)}
    chunked = header.get("chunks", {}).get("arrays", {})
    upgraded = {**arrays, **_lacked_by_format_1(arrays, chunked)}
    names = {name: _present_name(name, arrays) for name in upgraded}
    if chunked:
        header = {**header, "chunks": header["chunks"] | {"arrays": {names[name]: chunked[name] for name in chunked}}}
    return {names[name]: array for name, array in upgraded.items()}, header


def _least_rows(arrays: Arrays) -> dict[str, dict[str, int]]:
    """Format 1 did not count the rows of its tables, but its statistics show that there were at least these."""
    episodes, evaluations = (
        [array for name, array in arrays.items() if re.fullmatch(rf"seed-\d+/ledger/{field}", name)]
        for field in ("episodes", "last")
    )
    return {
        "episodes.csv": {"rows": sum(map(int, episodes))},
        "evals.csv": {"rows": sum(last.size > 0 for last in evaluations)},
    }


def _settings_at(step: int, policies: Iterable[Header]) -> dict[str, Any]:
    """A checkpoint of format 1 holds no settings, but the policies that were saved with it do."""
    for policy in policies:
        with contextlib.suppress(KeyError, ValueError):  # a damaged one
            if policy["step"] == step:
                return dotted(tomllib.loads(policy["config"]))
    return {}


def _lacked_by_format_1(arrays: Arrays, chunked: Mapping[str, Any]) -> Arrays:
    added = {}
    for name, array in arrays.items():
        if found := re.fullmatch(r"(.*rewards)/(size|sum_moments)/mean", name):
            # Its statistics took in every reward, so it goes on believing them all.
            added[f"{found[1]}/peaks/sizes"] = np.full((*array.shape, 3), 1e36, np.float32)
            added[f"{found[1]}/peaks/wait"] = np.zeros(array.shape, np.int32)
        if found := re.fullmatch(r"(seed-\d+/envs)/frames/age", name):
            # A hosted pool kept every action of its open episodes, and none of those that had finished.
            added[f"{found[1]}/logged"] = array
            added[f"{found[1]}/finished/actions"] = np.zeros(0, np.int32)
            added[f"{found[1]}/finished/logged"] = np.zeros(array.shape, np.int32)
            added[f"{found[1]}/finished/digest"] = np.zeros(array.shape, np.int64)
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
