"""Puts a log's rows in order, finds where its episodes end, and refuses an order that cannot be right."""

import jax
import numpy as np
from jaxtyping import Bool, Int

from reverie.data.config import DataConfig
from reverie.data.raw import RawLog
from reverie.data.roles import NO_COLUMN
from reverie.errors import InputError

BLOCK_NUMBERS = 2**22
_SORT = "Sort the rows from the oldest to the newest; or give each an episode, and a column step that counts them"

Rows = Int[np.ndarray, " rows"]
Flags = Bool[np.ndarray, " rows"]


def blocks(rows: int, width: int) -> list[slice]:
    size = max(BLOCK_NUMBERS // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def order_of(raw: RawLog) -> tuple[Rows, Flags]:
    """Episodes by their first rows; and, in that order, the rows that are not followed by their own next step."""
    rows = len(raw.reward)
    if raw.episode is None:
        return np.arange(rows, dtype=np.int32), np.arange(rows) == rows - 1
    order = np.argsort(raw.episode, kind="stable").astype(np.int32)
    is_inside = np.diff(raw.episode[order]) == 0
    if raw.clock is not None:
        by_clock = np.lexsort((raw.clock, raw.episode)).astype(np.int32)
        strides = np.diff(raw.clock[by_clock])
        if (strides[is_inside] > 0).all() and 2 * (strides[is_inside] == 1).sum() > is_inside.sum():  # it counts steps
            gaps = int((strides[is_inside] > 1).sum())
            raw.reading += ["the rows of each episode are sorted by their step number"] * bool(
                (by_clock != order).any()
            )
            raw.reading += [f"episodes are cut at {gaps:,} gap(s) in the step number"] * bool(gaps)
            raw.falling = ""
            return by_clock, np.append(~is_inside | (strides > 1), True)
    return order, np.append(~is_inside, True)


def endings(raw: RawLog, order: Rows, is_last: Flags, config: DataConfig) -> tuple[Flags, Flags]:
    """Which rows terminate, and which are an episode's last for any reason."""
    truncated = np.zeros_like(is_last) if raw.truncated is None else raw.truncated[order]
    if raw.terminated is not None:
        terminated = raw.terminated[order] & ~(truncated & raw.ends_include_cuts)
    elif config.terminated in NO_COLUMN or raw.next_observation is not None:
        is_final = is_last if raw.episode is None else np.append(np.diff(raw.episode[order]) != 0, True)
        terminated = is_final & ~truncated & (config.terminated == "last")
    else:
        raise InputError(
            f"{raw.name} has no column terminated or done, so it is not known whether episodes end for good. "
            "Name it with --data.terminated; or give that `last` if each ends at its last row, or else `never`."
        )
    if raw.next_observation is None:
        _check(raw, order, is_last, terminated | truncated)
    return terminated, is_last | terminated | truncated


def leads_on(raw: RawLog, order: Rows) -> Flags:
    """Whether a row's next observation is the observation of the row after it."""
    same = np.ones(len(order), bool)
    for now, later in zip(*map(jax.tree.leaves, (raw.observation, raw.next_observation)), strict=True):
        for block in blocks(len(order) - 1, now[0].size):
            pairs = now[order[1:][block]] == later[order[:-1][block]]
            same[:-1][block] &= pairs.reshape(len(pairs), -1).all(axis=1)
    return same


def _check(raw: RawLog, order: Rows, is_last: Flags, is_flagged: Flags) -> None:
    if raw.falling and not (is_last | is_flagged).all():
        raise InputError(
            f"{raw.falling} falls from row to row in {raw.name}, so the newest seem to come first. {_SORT}."
        )
    if raw.episode is None:
        lengths = np.diff(np.flatnonzero(is_last | is_flagged), prepend=-1)
        if np.median(lengths) == 1 and lengths.max() > len(order) / 2 > 10:
            raise InputError(
                f"{raw.name} would have one episode of {lengths.max():,} steps and many of one, so its episodes seem "
                "to be interleaved. Name the column that tells them apart, with --data.episode."
            )
        return
    episode = raw.episode[order]
    is_only_flag = is_flagged & (np.bincount(episode, is_flagged)[episode] == 1) & (np.bincount(episode)[episode] > 1)
    if (is_only_flag & ~is_last).sum() > max(is_only_flag.sum() / 2, 1):
        raise InputError(f"In most episodes of {raw.name} that end, the row that ends it is not the last. {_SORT}.")
