"""Brings what an earlier release stored into the present format, so that no other code knows the old ones."""

from collections.abc import Mapping
from typing import Any

from reverie.errors import InputError

FORMAT = 2  # of the run folder and everything in it

# Settings that format 1 lacked, with the values that do what it did.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {}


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
