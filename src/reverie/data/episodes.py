"""Sorts a log's rows into episodes, and encodes them for a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.data.config import DataConfig
from reverie.data.raw import RawLog
from reverie.data.spaces import digits_of, masks_of, part_columns
from reverie.errors import InputError
from reverie.spaces.actions import Mismatch
from reverie.spaces.data import Log, Observation
from reverie.spaces.observations import MAX_MAGNITUDE, Spaces

MIN_EPISODES = 20  # with fewer, none is set aside
MAX_HELD_OUT = 20_000  # episodes; more would add nothing to an estimate
MAX_ROWS = 2**30
BLOCK_NUMBERS = 2**22

Rows = Int[np.ndarray, " rows"]
Flags = Bool[np.ndarray, " rows"]


class LoggedEpisodes(NamedTuple):
    log: Log
    first: Int[np.ndarray, " episodes"]  # row
    length: Int[np.ndarray, " episodes"]
    is_held_out: Bool[np.ndarray, " episodes"]
    is_ordered: Bool[np.ndarray, ""]  # False for shuffled transitions, whose episodes are not known

    @property
    def is_terminated(self) -> Bool[np.ndarray, " episodes"]:
        return self.log.ending[self.first + self.length - 1] != 0  # type: ignore[no-any-return]

    def rows_of(self, episodes: Bool[np.ndarray, " episodes"]) -> tuple[Rows, Rows]:
        """Of their steps; and which of those episodes each belongs to."""
        first, length = self.first[episodes], self.length[episodes]
        owner = np.repeat(np.arange(len(first), dtype=np.int32), length)
        return (first - (np.cumsum(length, dtype=np.int32) - length))[owner] + np.arange(
            len(owner), dtype=np.int32
        ), owner

    def part(self, episodes: Bool[np.ndarray, " episodes"]) -> "LoggedEpisodes":
        sizes = np.diff(self.first, append=np.int32(len(self.log.reward)))  # with the row that may follow the last step
        rows, sizes = self._replace(length=sizes).rows_of(episodes)[0], sizes[episodes]
        log = jax.tree.map(lambda leaf: leaf[rows], self.log._replace(steps=None))
        steps = np.flatnonzero(log.is_step & ~np.repeat(self.is_held_out[episodes], sizes)).astype(np.int32)
        first = np.cumsum(sizes, dtype=np.int32) - sizes
        return LoggedEpisodes(
            log._replace(steps=steps), first, self.length[episodes], self.is_held_out[episodes], self.is_ordered
        )

    def returns(self, episodes: Bool[np.ndarray, " episodes"], gamma: float) -> Float[np.ndarray, " chosen"]:
        rows, owner = self.rows_of(episodes)
        return np.bincount(owner, self.log.reward[rows] * gamma ** self.log.frames.age[rows].astype(float))

    def __str__(self) -> str:
        steps, count, ended = int(self.length.sum()), len(self.length), int(self.is_terminated.sum())
        if not self.is_ordered:
            return f"{steps:,} transitions in no order, of which {ended:,} terminate"
        return (
            f"{steps:,} steps in {count:,} episodes, of which {ended:,} terminate and {count - ended:,} are truncated; "
            f"{self.is_held_out.sum():,} are set aside"
        )


def episodes_of(raw: RawLog, spaces: Spaces, config: DataConfig) -> LoggedEpisodes:
    """It takes the observations out of `raw`, to free them."""
    if len(raw.reward) > MAX_ROWS // 2:
        raise InputError(f"{raw.name} has over {MAX_ROWS // 2:,} rows. Give a part of it.")
    if not (is_sound := np.abs(raw.reward) < MAX_MAGNITUDE).all():
        raise InputError(f"{raw.name}, {raw.place(int(is_sound.argmin()))}: the reward is not finite. Mend it.")
    order = _order(raw)
    terminated, is_last = _endings(raw, order, config)
    has_successors, is_ordered = raw.next_observation is not None, True
    if has_successors:
        breaks = ~_leads_on(raw, order) & ~is_last
        is_ordered, is_last = 2 * breaks.sum() <= (~is_last).sum(), is_last | breaks
    is_mask_lost = spaces.actions.masked and not spaces.mask_is_observed and raw.next_mask is None
    # The observation after an episode that is cut short gets a row of its own, from which no step is taken.
    has_final = is_last & ~terminated & (has_successors and not is_mask_lost)
    row = np.arange(len(order), dtype=np.int32) + np.cumsum(has_final, dtype=np.int32) - has_final
    ends = np.flatnonzero(is_last).astype(np.int32)
    length = np.diff(ends, prepend=np.int32(-1))
    first, total = row[ends - length + 1], len(order) + int(has_final.sum())

    frames = _blank(spaces, total)
    _encode(raw, raw.observation, raw.mask, spaces, order, row, frames)
    _encode(raw, raw.next_observation, raw.next_mask, spaces, order[has_final], row[has_final] + 1, frames)
    raw.observation = raw.next_observation = None
    frames.age[:] = np.arange(total, dtype=np.int32) - np.repeat(first, np.diff(first, append=np.int32(total)))

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.zeros((total, *values.shape[1:]), values.dtype)
        whole[row] = values
        return whole

    is_held_out = _held_out(len(first), config.holdout * is_ordered)
    steps = row[(~is_last | terminated | has_final) & ~np.repeat(is_held_out, length)]
    if not len(steps):
        raise InputError(
            f"No step of {raw.name} is followed by an observation{' and its mask' * is_mask_lost}, or terminates. If "
            "each episode ends for good at its last row, flag that in a column terminated."
        )
    action = placed(_actions(raw, spaces, order, frames.mask, row))
    log = Log(frames, action, placed(raw.reward[order]), placed(-terminated.astype(np.int8)), steps)
    return LoggedEpisodes(log, first, length, is_held_out, np.array(is_ordered))


def _order(raw: RawLog) -> Rows:
    """Episodes in the order of their first rows. Within one the source's order stands, unless a clock gives another."""
    if raw.episode is None:
        return np.arange(len(raw.reward), dtype=np.int32)
    order = np.argsort(raw.episode, kind="stable").astype(np.int32)
    is_inside = np.diff(raw.episode[order]) == 0
    if raw.clock is not None and (np.diff(raw.clock[order])[is_inside] < 0).any():
        by_clock = np.lexsort((raw.clock, raw.episode)).astype(np.int32)
        if (np.diff(raw.clock[by_clock])[is_inside] == 1).all():  # it counts steps, and is no other quantity
            raw.reading.append("the rows of each episode are sorted by their step number")
            return by_clock
    return order


def _endings(raw: RawLog, order: Rows, config: DataConfig) -> tuple[Flags, Flags]:
    """Which rows terminate, and which are an episode's last for any reason."""
    is_last = np.append(
        np.diff(raw.episode[order]) != 0 if raw.episode is not None else np.zeros(len(order) - 1, bool), True
    )
    truncated = np.zeros_like(is_last) if raw.truncated is None else raw.truncated[order]
    if raw.terminated is None:
        if config.terminated not in ("last", "never") and raw.next_observation is None:
            raise InputError(
                f"{raw.name} has no column terminated or done, so it is not known whether episodes end for good. "
                "Name it with --data.terminated; or give that `last` if each ends at its last row, or else `never`."
            )
        return is_last & ~truncated & (config.terminated == "last"), is_last | truncated
    terminated = raw.terminated[order] & ~(truncated & raw.ends_include_cuts)
    is_flagged = terminated | truncated
    if raw.episode is not None and raw.next_observation is None:
        is_first, counts = np.append(True, is_last[:-1]), np.bincount(raw.episode, is_flagged[np.argsort(order)])
        early = (is_flagged & ~is_last & (counts[raw.episode[order]] == 1)).sum()
        if early > 0.5 * (is_first & ~is_last).sum() > 0.5:
            raise InputError(
                f"In most episodes of {raw.name}, the row that ends it is not the last. Sort the rows from the "
                "oldest to the newest, or add a column step that counts them."
            )
    return terminated, is_last | is_flagged


def _leads_on(raw: RawLog, order: Rows) -> Flags:
    """Whether a row's next observation is the observation of the row after it."""
    same = np.ones(len(order), bool)
    for now, later in zip(*map(jax.tree.leaves, (raw.observation, raw.next_observation)), strict=True):
        for block in _blocks(len(order) - 1, now[0].size):
            pairs = now[order[1:][block]] == later[order[:-1][block]]
            same[:-1][block] &= pairs.reshape(len(pairs), -1).all(axis=1)
    return same


def _blocks(rows: int, width: int) -> list[slice]:
    size = max(BLOCK_NUMBERS // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _blank(spaces: Spaces, rows: int) -> Observation:
    return jax.tree.map(lambda leaf: np.zeros((rows, *leaf.shape), leaf.dtype), spaces.blank())  # type: ignore[no-any-return]


def _encode(
    raw: RawLog, given: Any, flags: np.ndarray | None, spaces: Spaces, source: Rows, target: Rows, frames: Observation
) -> None:
    if not len(source):
        return
    if spaces.actions.masked and flags is None and not spaces.mask_is_observed:
        raise InputError(
            f"The environment has action masks, and {raw.name} has none. Add the columns action_mask[0] and on."
        )
    places = part_columns(raw, spaces) if raw.columns else None

    def encoded(rows: Rows) -> Observation:
        if places is None:
            values = [np.asarray(part.find(given))[rows] for part in spaces.parts]
        else:
            values = [
                given[rows][:, own].reshape(-1, *part.shape) for part, own in zip(spaces.parts, places, strict=True)
            ]
        arrays = [part.check(own, rows.shape) for part, own in zip(spaces.parts, values, strict=True)]
        mask = None if flags is None or spaces.mask_is_observed else masks_of(raw, flags[rows], spaces.actions)
        block = spaces.assemble(arrays, mask, 0, rows.shape)
        return block if block.mask is None else block._replace(mask=spaces.actions.never_empty(block.mask))

    for block in _blocks(len(source), sum(leaf[0].size for leaf in jax.tree.leaves(frames))):
        for whole, part in zip(
            *map(jax.tree.leaves, (frames, _or_its_fault(raw, encoded, source[block]))), strict=True
        ):
            whole[target[block]] = part


def _or_its_fault(raw: RawLog, encoded: Callable[[Rows], Observation], rows: Rows) -> Observation:
    """A block that is refused is halved until one row is left to name."""
    try:
        return encoded(rows)
    except Mismatch as error:
        if len(rows) > 1:
            for half in np.array_split(rows, 2):
                _or_its_fault(raw, encoded, half)
        raise InputError(f"{raw.name}, {raw.place(rows[0])}, has {error}.") from None


def _actions(raw: RawLog, spaces: Spaces, order: Rows, masks: np.ndarray | None, row: Rows) -> np.ndarray:
    """As an agent chooses them."""
    actions, digits = spaces.actions, digits_of(raw, spaces.actions)[order]
    chosen = digits if actions.factored else np.ravel_multi_index(tuple(digits.T), actions.sizes).astype(np.int32)
    if masks is not None:
        is_allowed = masks[row[:, None], digits + actions.firsts if actions.factored else chosen[:, None]].all(axis=1)
        if not is_allowed.all():
            raise InputError(
                f"{raw.name}, {raw.place(order[is_allowed.argmin()])}: the mask forbids the action that was taken. "
                "Give 1 for each action that was allowed before it was chosen."
            )
    return chosen


def _held_out(episodes: int, share: float) -> Bool[np.ndarray, " episodes"]:
    count = min(round(share * episodes), MAX_HELD_OUT) if episodes >= MIN_EPISODES else 0
    return np.random.default_rng(0).permutation(episodes) < count
