"""What the user has changed since a checkpoint: settings in `config.toml`, and their own code."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from reverie.config.fields import Schedule
from reverie.config.layers import flat, value_of
from reverie.errors import InputError, warn
from reverie.settings.config import RunConfig
from reverie.storage.arrays import Misfit
from reverie.storage.folder import RunFolder

Header = Mapping[str, Any]

# These lay out a run's state and logs. Some edits of them would fit the arrays, and yet lose or garble part of it.
FIXED = (
    *("train.seed", "train.seeds", "replay.capacity", "log.info_keys"),
    *("env.num_envs", "env.streams", "env.asynchronous", "env.native", "env.action_mask", "env.mask_layout"),
    *("env.action_bins", "env.factored", "env.candidates", "data.fitted", "data.rows"),
)
_SHAPELESS = ("eval.", "log.", "checkpoint.", "train.", "env.id", "env.search_path")


def edited_code(header: Header, code: Mapping[str, str]) -> list[str]:
    """The settings whose code is not what it was at the checkpoint."""
    return [key for key, digest in header.get("code", {}).items() if code.get(key, digest) != digest]


def warn_of_edited_code(header: Header, code: Mapping[str, str]) -> None:
    if edited := edited_code(header, code):
        warn(
            f"The code that {' and '.join(edited)} names was edited after step {header['step']:,} of this run. "
            "Any further steps use the new code. To keep the two apart, start a new run with --init-from."
        )


def shaping_settings(config: RunConfig) -> dict[str, Any]:
    """Those on which the shapes of a checkpoint's arrays may depend."""
    return {
        key: value
        for key, value in flat(config).items()
        if key in FIXED
        or not (key.startswith(_SHAPELESS) or isinstance(value_of(config, key), float | dict | Schedule))
    }


def refuse_fixed_edits(folder: RunFolder, config: RunConfig, header: Header, stored: int) -> None:
    """`stored` is how many steps the replay has been given."""
    if edits := {key: pair for key, pair in _edits(config, header).items() if key in FIXED}:
        raise _refusal(folder, edits)
    if stored % config.cycle:
        raise InputError(
            f"train.every and train.burst in {folder.config} now make cycles of {config.cycle:,} steps, which do not "
            f"divide the {stored:,} steps taken. Change them back, or choose values that do."
        )


@contextlib.contextmanager
def naming_edits(folder: RunFolder, config: RunConfig, header: Header) -> Iterator[None]:
    """Reports an array that does not fit by the settings that were edited."""
    try:
        yield
    except Misfit:
        if edits := _edits(config, header):
            raise _refusal(folder, edits) from None
        raise


def _edits(config: RunConfig, header: Header) -> dict[str, tuple[Any, Any]]:
    before = header["settings"]
    return {key: (before[key], now) for key, now in shaping_settings(config).items() if before.get(key, now) != now}


def _refusal(folder: RunFolder, edits: Mapping[str, tuple[Any, Any]]) -> InputError:
    listed = "; ".join(f"{key} was {before!r} and is now {now!r}" for key, (before, now) in edits.items())
    return InputError(
        f"The run's saved state does not fit the edits in {folder.config}: {listed}. "
        "Change that back, or start a new run with the new settings."
    )
