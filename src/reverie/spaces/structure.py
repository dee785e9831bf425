"""Decides whether actions are scored as candidates, factor by factor, or each on its own."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from reverie.errors import InputError
from reverie.spaces.candidates import Candidates, Span
from reverie.spaces.observations import Part, Spaces

MAX_COMBINED_ACTIONS = 4096
FEW_COMBINATIONS = 128  # up to here a value for each is learned soon enough, and can represent more
MIN_ROWS = 5  # fewer match by chance too often, and gain little
MAX_OTHERS = 3
MAX_GRID_AXES, MAX_GRID_CELLS = 3, 16_384


def with_structure(spaces: Spaces, candidates: str, factored: str, mask: Any) -> Spaces:
    """The options are the `[env]` settings. `mask` is one that the environment gave, if that is known."""
    actions, can_factor = spaces.actions, len(spaces.actions.sizes) > 1
    if factored == "on":
        if candidates == "on" or not can_factor:
            why = "env.candidates = on scores whole actions" if can_factor else "these actions have only one"
            raise InputError(f"env.factored = on learns each factor's values apart, but {why}. Leave it out.")
        return _factored(spaces)
    found = None if candidates == "off" else _find_candidates(spaces, is_asked=candidates == "on")
    if found is None and candidates == "on":
        raise InputError(
            "env.candidates = on, but no entry of the observation has a row for each action. Give one the shape "
            f"[actions, features], with at most {MAX_OTHERS} further actions and, in a grid, {MAX_GRID_CELLS:,} cells; "
            "or leave the setting out."
        )
    if found or not can_factor:
        return dataclasses.replace(spaces, candidates=found)
    if actions.count > MAX_COMBINED_ACTIONS:
        if factored == "off":
            count = f"{actions.count:,}" if actions.count < 1e18 else "over 1e18"
            raise InputError(
                f"The actions have {count} combinations, and at most {MAX_COMBINED_ACTIONS:,} can each have a value. "
                "Beyond that, each factor gets values of its own (env.factored), which dqn, rainbow and the other "
                "value presets can do, but not Munchausen, the backward update, Dyna, the planners or Muesli."
            )
        return _factored(spaces)
    is_many = actions.count > FEW_COMBINATIONS and len(actions.sizes) > 2
    return _factored(spaces) if factored == "auto" and is_many and _is_masked_by_factor(spaces, mask) else spaces


def structure_settings(spaces: Spaces) -> dict[str, Any]:
    """The `[env]` settings that say what `spaces` has."""
    return {
        "candidates": "on" if spaces.candidates else "off",
        "factored": "on" if spaces.actions.factored else "off",
        "action_bins": spaces.actions.bins or None,
    }


def _factored(spaces: Spaces) -> Spaces:
    return dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, factored=True))


def _is_masked_by_factor(spaces: Spaces, mask: Any) -> bool:
    """Or not at all. Only values for combinations can obey a mask of combinations."""
    actions, parts = spaces.actions, spaces.mask_parts
    if parts:
        return len(parts) > 1 or actions.layouts(parts[0].shape[actions.mask_stack > 1 :]) == ["dimensions"]
    return not actions.masked or (mask is not None and actions.is_by_factor(mask))


def _find_candidates(spaces: Spaces, is_asked: bool) -> Candidates | None:
    """Unless it `is_asked` for, a match must be one that chance seldom gives."""
    actions, entries = spaces.actions, [part for part in spaces.parts if part not in spaces.mask_parts]
    if actions.bins or any(part.scaling == "plane" for part in entries):
        return None
    for others in range(1 + MAX_OTHERS * (len(actions.sizes) == 1)):
        rows = actions.count - others
        grids = [actions.sizes] if len(actions.sizes) > 1 else _grids(entries, rows)
        for grid in grids:
            fits = len(grid) == 1 or (len(grid) <= MAX_GRID_AXES and rows <= MAX_GRID_CELLS)
            spans = tuple(_spans(spaces, grid)) if rows > 1 and fits else ()
            shown = [span for span in spans if spaces.parts[span.part] in entries]
            found = Candidates(grid, spans, others, _is_board(spaces, grid, shown))
            if shown and (is_asked or _is_convincing(spaces, found, shown, is_alone=len(entries) == 1)):
                return found
    return None


def _grids(entries: list[Part], rows: int) -> list[tuple[int, ...]]:
    """The runs of axes that multiply to `rows`; those of more axes first, since they explain more."""
    runs = (part.stored_shape[first:end] for part in entries for first, end in _runs(part))
    return sorted(dict.fromkeys(run for run in runs if math.prod(run) == rows and 1 not in run), key=len, reverse=True)


def _runs(part: Part) -> list[tuple[int, int]]:
    return [] if part.words else list(itertools.combinations(range(len(part.stored_shape) + 1), 2))


def _spans(spaces: Spaces, grid: tuple[int, ...]) -> Iterator[Span]:
    """Where two axes are equally long, both readings are kept."""
    whole = tuple(range(len(grid)))
    for index, part in enumerate(spaces.parts):
        shape = part.stored_shape
        full = [(first, end) for first, end in _runs(part) if shape[first:end] in (grid, (math.prod(grid),))]
        yield from (Span(index, first, end, whole) for first, end in full)
        if not (full or part.words or part.role == "image"):
            places = itertools.product(enumerate(shape), enumerate(grid))
            matches = [
                Span(index, own, own + 1, (axis,)) for (own, length), (axis, side) in places if length == side > 1
            ]
            yield from (span for span in matches if span.first == matches[0].first)


def _is_board(spaces: Spaces, grid: tuple[int, ...], spans: list[Span]) -> bool:
    """Jobs and machines have entries of their own, or are measured in a table. A board is neither."""
    if len(grid) != 2 or any(len(span.covers) == 1 for span in spans):
        return False
    return grid[0] == grid[1] or any(spaces.parts[span.part].role != "vector" for span in spans)


def _is_convincing(spaces: Spaces, found: Candidates, spans: list[Span], is_alone: bool) -> bool:
    features, covered = 0, set[int]()
    for span in spans:
        part = spaces.parts[span.part]
        shape, length = part.stored_shape, math.prod(part.stored_shape[span.first : span.end])
        # One side of a map or a picture, or its channels, are no list; nor is a vector that is all that is observed.
        is_map = len(shape) > 1 and shape[0] == shape[1] and (part.role != "vector" or is_alone)
        is_picture = part.role == "image" and part.scaling != "running"
        is_list = (span.first, span.end) == (0, 2) or not (is_map or is_picture)
        sizes = np.reshape(part.sizes or np.zeros(shape), (math.prod(shape[: span.first]), length, -1))
        if length >= MIN_ROWS and is_list and (sizes == sizes[:, :1]).all() and not (is_alone and len(shape) == 1):
            features, covered = features + math.prod(shape) // length, covered | set(span.covers)
    if any(len(span.covers) == len(found.grid) for span in spans):
        return features > (found.others > 0)
    # With entries for single axes alone, the actions may as well be settings, which are better factored.
    has_tables = any(len(spaces.parts[span.part].stored_shape) > 1 for span in spans)
    return len(found.grid) == 2 and has_tables and len(covered) > (found.count > MAX_COMBINED_ACTIONS)
