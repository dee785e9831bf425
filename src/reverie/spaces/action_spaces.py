"""Turns a Gymnasium action space into factors, each with a number of choices."""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.errors import InputError
from reverie.spaces.actions import Actions
from reverie.spaces.declared import EXACT_INTEGERS, entries_of, integers, leaves


def describe_actions(space: spaces.Space[Any], bins: int | None = None) -> Actions:
    """`bins` is `env.action_bins`."""
    boxes = [leaf for _, leaf in leaves(space) if _is_continuous(leaf)]
    if any(not box.is_bounded() for box in boxes):  # type: ignore[attr-defined]
        raise InputError(
            f"The action space {space!s:.200} is continuous and unbounded. Give it finite bounds, between which "
            "--env.action_bins can then spread its values."
        )
    if boxes and not bins:
        raise InputError(
            f"The action space {space!s:.200} is continuous, and reverie chooses among discrete actions. "
            "Add --env.action_bins 5 to divide each dimension into five values, from bound to bound."
        )
    if (actions := _actions(space, bins or 0)) is None:
        raise InputError(
            f"The action space {space!s:.200} is not supported: reverie needs Discrete, MultiDiscrete, MultiBinary, "
            "a Box, or a Dict or Tuple of those. Wrap the environment so that it has such actions."
        )
    if (choices := sum(actions.sizes)) > EXACT_INTEGERS:
        raise InputError(
            f"The action space {space!s:.200} has {choices:,} {'choices' if actions.shape else 'actions'}, and each "
            f"needs a value of its own. Wrap the environment so that there are at most {EXACT_INTEGERS:,}."
        )
    return actions


def example_action(space: spaces.Space[Any], xp: Any) -> Any:
    """The lowest, as the compiled loop would give it."""
    actions = describe_actions(space, bins=2)
    actions = dataclasses.replace(actions, factored=len(actions.sizes) > 1)
    return actions.decode(xp.asarray(actions.pick(), np.int32), xp)


def action_choices(space: Any, bins: int) -> tuple[Any, ...]:
    """Equal for action spaces that have the same actions."""
    return (None,) if (actions := _actions(space, bins)) is None else action_choices_of(actions)


def action_choices_of(actions: Actions) -> tuple[Any, ...]:
    return actions.sizes, actions.starts, actions.shape, actions.dtype, actions.entries, actions.is_dict, actions.bounds


def _is_continuous(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def _actions(space: Any, bins: int) -> Actions | None:
    """None unless it is discrete, or `bins` makes it so."""
    if isinstance(space, spaces.Discrete):
        return Actions((int(space.n),), (int(space.start),))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _joined(space, bins)
    bounds: tuple[tuple[float, float], ...] = ()
    if isinstance(space, spaces.MultiDiscrete):
        sizes, starts = integers(space.nvec), integers(space.start)
    elif isinstance(space, spaces.MultiBinary):
        sizes, starts = (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    elif isinstance(space, spaces.Box) and space.dtype.kind in "biu":
        starts = integers(space.low)
        sizes = tuple(high - low + 1 for low, high in zip(starts, integers(space.high), strict=True))
    elif bins and _is_continuous(space):
        bounds = tuple(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))
        sizes, starts = (bins,) * len(bounds), (0,) * len(bounds)
    else:
        return None
    shape = tuple(map(int, space.shape))
    return Actions(sizes, starts, shape, str(space.dtype), bins=bins if bounds else 0, bounds=bounds) if sizes else None


def _joined(space: spaces.Dict | spaces.Tuple, bins: int) -> Actions | None:
    entries = tuple((key, own) for key, entry in entries_of(space) if (own := _actions(entry, bins)))
    if not entries or len(entries) < len(space):
        return None
    sizes, starts = (tuple(one for _, own in entries for one in getattr(own, name)) for name in ("sizes", "starts"))
    joined = Actions(sizes, starts, (len(sizes),), entries=entries, is_dict=isinstance(space, spaces.Dict))
    if not any(own.bins for _, own in entries):
        return joined
    bounds = tuple(pair for _, own in entries for pair in own.bounds or _ends(own))
    return dataclasses.replace(joined, dtype="float64", bins=bins, bounds=bounds)


def _ends(actions: Actions) -> list[tuple[float, float]]:
    return [(start, start + size - 1) for start, size in zip(actions.starts, actions.sizes, strict=True)]
