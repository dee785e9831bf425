"""Each candidate's numbers, taken from the observation and scaled alike for all candidates."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.maths.moments import Moments
from reverie.nets.scaler import OUTLIER_DEVIATIONS, standardised
from reverie.spaces.candidates import Candidates, Span
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

MAX_ONE_HOT = 16  # a category of more is read as a number only

RowMoments = tuple[Moments, ...] | None  # of each table


class Rows(NamedTuple):
    """There is a table for the whole grid, and one for each axis that has entries of its own."""

    tables: tuple[Float[Array, "batch *#grid features"], ...]
    is_real: Bool[Array, "batch *grid"]  # False for padding


class RowScaler(eqx.Module):
    """A row of zeros is padding. It stays out of the moments, and reaches the network as a flag."""

    spaces: Spaces = eqx.field(static=True)
    normalise: bool = eqx.field(static=True)

    def start(self) -> RowMoments:
        if self.spaces.candidates is None or not self.normalise:
            return None
        tables = jax.eval_shape(self._numbers, self.spaces.blank((1,)))
        return tuple(Moments.start(table.shape[-1:]) for table, _ in tables)

    def update(self, moments: RowMoments, frames: Observation) -> RowMoments:
        if moments is None:
            return None
        return tuple(
            old.update_robustly(table.reshape(-1, table.shape[-1]), OUTLIER_DEVIATIONS, is_filled.ravel())
            for old, (table, is_filled) in zip(moments, self._numbers(frames), strict=True)
        )

    def __call__(self, moments: RowMoments, stack: Observation) -> Rows | None:
        if self.spaces.candidates is None:
            return None
        tables, flags = [], []
        for index, (table, is_filled) in enumerate(self._numbers(stack)):
            scaled = jnp.where(is_filled[..., None], standardised(table, moments[index] if moments else None, False), 0)
            pieces = [scaled, is_filled[..., None].astype(jnp.float32), *self._one_hots(stack, self._groups[index])]
            frames = jnp.concatenate(pieces, axis=-1)
            tables.append(jnp.moveaxis(frames, 1, -2).reshape(len(frames), *frames.shape[2:-1], -1))
            flags.append(is_filled[:, -1])
        grid = self._candidates.grid
        is_real = jnp.ones((len(stack.age), *grid), bool)
        for flag in () if self._candidates.is_board else flags[:1] if flags[0].shape[1:] == grid else flags:
            is_real &= flag
        return Rows(tuple(tables), is_real)

    @property
    def _candidates(self) -> Candidates:
        assert self.spaces.candidates is not None
        return self.spaces.candidates

    @property
    def _groups(self) -> list[list[Span]]:
        """The spans of each table, that of the whole grid first."""
        spans = self._candidates.spans
        covers = sorted({span.covers for span in spans}, key=lambda own: (-len(own), own))
        return [[span for span in spans if span.covers == own] for own in covers]

    def _numbers(self, frames: Observation) -> list[tuple[Float[Array, "... features"], Bool[Array, "..."]]]:
        """Each table, and which of its rows are not all zeros."""
        tables = []
        for group in self._groups:
            numbers, is_filled = [], []
            for span in group:
                part = self.spaces.parts[span.part]
                own = self._as_table(_entry(self.spaces, frames, span.part), span).astype(jnp.float32)
                offsets: Any = np.zeros(part.shape) + (part.offset if part.offsets and part.role != "codes" else 0)
                offsets = self._as_table(part.arrange(offsets, ()).reshape(part.stored_shape), span)
                # Each row has had its own first value subtracted, and all must be counted from the same.
                shifts = offsets - offsets.max(axis=tuple(range(offsets.ndim - 1)))
                numbers.append(own + shifts.astype(np.float32) if shifts.any() else own)
                is_filled.append(own != -offsets.astype(np.float32))
            tables.append((jnp.concatenate(numbers, axis=-1), jnp.concatenate(is_filled, axis=-1).any(axis=-1)))
        return tables

    def _one_hots(self, stack: Observation, group: list[Span]) -> list[Float[Array, "... features"]]:
        pieces = []
        for span in group:
            if 2 < (levels := max(self.spaces.parts[span.part].sizes, default=0)) <= MAX_ONE_HOT:
                codes = self._as_table(_entry(self.spaces, stack, span.part), span)
                pieces += [(codes == level).astype(jnp.float32) for level in range(1, levels)]
        return pieces

    def _as_table(self, entry: Array, span: Span) -> Array:
        shape = self.spaces.parts[span.part].stored_shape
        batch = entry.shape[: entry.ndim - len(shape)]
        split = entry.reshape(*batch, math.prod(shape[: span.first]), math.prod(shape[span.first : span.end]), -1)
        sides = (side if axis in span.covers else 1 for axis, side in enumerate(self._candidates.grid))
        return split.swapaxes(-3, -2).reshape(*batch, *sides, -1)


def other_parts(spaces: Spaces) -> Spaces:
    """What is left beside the candidates and their mask."""
    assert spaces.candidates is not None
    used = {span.part for span in spaces.candidates.spans} | set(map(spaces.parts.index, spaces.mask_parts))
    return Spaces(tuple(part for index, part in enumerate(spaces.parts) if index not in used), spaces.actions)


def without_candidates(spaces: Spaces, stack: Observation) -> Observation:
    """An observation of `other_parts`."""
    kept: dict[str, list[Array]] = {"vector": [], "codes": [], "image": []}
    for part in other_parts(spaces).parts:
        entry = _entry(spaces, stack, spaces.parts.index(part))
        kept[part.role].append(entry if part.role == "image" else entry.reshape(*entry.shape[:2], -1))
    vector, codes = (jnp.concatenate(kept[role], axis=-1) if kept[role] else None for role in ("vector", "codes"))
    return stack._replace(vector=vector, codes=codes, images=tuple(kept["image"]))


def _entry(spaces: Spaces, frames: Observation, index: int) -> Array:
    """One part, in its `stored_shape`."""
    part = spaces.parts[index]
    before = [own for own in spaces.parts[:index] if own.role == part.role]
    if part.role == "image":
        return frames.images[len(before)]  # type: ignore[no-any-return]
    joined, start = getattr(frames, part.role), sum(math.prod(own.shape) for own in before)
    return joined[..., start : start + math.prod(part.shape)].reshape(*joined.shape[:-1], *part.shape)  # type: ignore[no-any-return]
