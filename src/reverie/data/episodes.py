"""Sorts a log's rows into episodes, and encodes them for a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.data.config import DataConfig
from reverie.data.order import Rows, blocks, endings, leads_on, order_of
from reverie.data.raw import RawLog
from reverie.data.spaces import digits_of, masks_of, part_columns
from reverie.errors import InputError
from reverie.spaces.actions import Mismatch
from reverie.spaces.data import Log, Observation
from reverie.spaces.observations import MAX_MAGNITUDE, Spaces

MIN_EPISODES = 20  # with fewer, none is set aside
MAX_HELD_OUT = 20_000  # episodes; more would add nothing to an estimate
MAX_ROWS = 2**30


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
        lost = steps - int(self.log.is_step.sum())
        return (
            f"{steps:,} steps in {count:,} episodes of {self.length.min():,} to {self.length.max():,}, of which "
            f"{ended:,} terminate and {count - ended:,} are truncated; {self.is_held_out.sum():,} are set aside"
            + f"; {lost:,} last step(s) have no next observation, so their rewards are not learned"
            * bool(lost)
        )


def episodes_of(raw: RawLog, spaces: Spaces, config: DataConfig) -> LoggedEpisodes:
    """It takes the largest arrays out of `raw` as it goes, to free them."""
    if len(raw.reward) > MAX_ROWS // 2:
        raise InputError(f"{raw.name} has over {MAX_ROWS // 2:,} rows. Give a part of it.")
    if not (is_sound := np.abs(raw.reward) < MAX_MAGNITUDE).all():
        raise InputError(f"{raw.name}, {raw.place(int(is_sound.argmin()))}: the reward is not finite. Mend it.")
    order, is_last = order_of(raw)
    terminated, is_last = endings(raw, order, is_last, config)
    raw.episode = raw.clock = None
    has_successors, is_ordered = raw.next_observation is not None, True
    if has_successors:
        breaks = ~leads_on(raw, order) & ~is_last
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

    for block in blocks(len(source), sum(leaf[0].size for leaf in jax.tree.leaves(frames))):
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
