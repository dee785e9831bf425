"""Finds an environment's action mask under each convention, and settles what its flags stand for."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from reverie.envs.config import EnvConfig
from reverie.errors import InputError, warn
from reverie.spaces.actions import Actions, Layout, as_array
from reverie.spaces.declared import leaves
from reverie.spaces.describe import class_names
from reverie.spaces.observations import Path, name_of
from reverie.spaces.summary import mask_source

NAMES = ("action_mask", "action_masks")  # Gymnasium's, PettingZoo's and RLlib's; sb3-contrib's
WATCHED_KEYS = {"all": NAMES, "info": NAMES[:1], "none": ()}  # of `info`, for each `Actions.mask_search`
MOVED = "observed_action_mask"  # the key of `info` for a mask whose observation has been replaced by pixels
_OFF = "If it is no mask of the actions, use --env.action_mask off."


def with_mask(actions: Actions, env: Any, info: Mapping[str, Any], config: EnvConfig) -> Actions:
    """`actions` with the source of the mask. `env` has been reset, and gave `info`."""
    if config.action_mask == "off":
        return dataclasses.replace(actions, mask_search="none")
    names = NAMES if config.action_mask == "auto" else (config.action_mask,)
    source: Path | None = next((("info", name) for name in (*names, MOVED) if info.get(name) is not None), None)
    if source is None and (path := observed_mask_path(env, actions, config)):
        source, actions = ("observation", *path), dataclasses.replace(actions, mask_stack=_stack(env, actions, path))
    source = source or next((("method", name) for name in reversed(names) if mask_method(env, name)), None)
    if source is None and config.action_mask != "auto":
        raise InputError(
            f"env.action_mask = '{config.action_mask}' is no key of the first reset's info or of the observation, "
            "and no method without arguments. Give one of those, auto or off."
        )
    return dataclasses.replace(actions, masked=True, mask_from=source) if source else actions


def first_mask(actions: Actions, env: Any, info: Mapping[str, Any]) -> Any:
    """As `env` gives it after a reset. None if it is in the observation, or cannot be had."""
    kind, name = actions.mask_from[0], str(actions.mask_from[-1])
    if not actions.masked or kind != "method":
        return info.get(name) if actions.masked and kind == "info" else None
    with contextlib.suppress(Exception, SystemExit):  # the trial will meet that too, and report it
        return mask_method(env, name)()  # type: ignore[misc]


def mask_fits(stored: Actions, env: Any, info: Mapping[str, Any], config: EnvConfig) -> bool:
    """Whether `env` still gives its mask where `stored` reads it, or still gives none."""
    kind, name = stored.mask_from[0], str(stored.mask_from[-1])
    if stored.masked:
        return kind == "observation" or (info.get(name) if kind == "info" else mask_method(env, name)) is not None
    if stored.mask_search == "all":
        return with_mask(stored, env, info, config) == stored
    return all(info.get(key) is None for key in WATCHED_KEYS[stored.mask_search])


def warn_if_ignored(stored: Actions, env: Any, info: Mapping[str, Any], config: EnvConfig) -> None:
    """A stored run goes on as it was trained, and format 1 looked for a mask in one place only."""
    with contextlib.suppress(InputError):
        if (
            stored.mask_search == "info"
            and not stored.masked
            and (found := with_mask(stored, env, info, config)).masked
        ):
            warn(
                f"This run was trained without the mask in {mask_source(found)}, and still takes forbidden actions. "
                "A new run uses the mask, and can start from this one with --init-from."
            )


def mask_method(env: Any, name: str) -> Callable[[], Any] | None:
    """The method of the outermost wrapper that has one of this name."""
    method = getattr(env, name, None)
    if not callable(method):
        return mask_method(env.env, name) if isinstance(env, gymnasium.Wrapper) else None
    try:
        inspect.signature(method).bind()
    except TypeError:  # it wants a state, as Taxi's does
        return None
    return method  # type: ignore[no-any-return]


def advice_on_source(actions: Actions) -> str:
    return f"The mask is read from {mask_source(actions)}. {_OFF}"


def observed_mask_path(env: Any, actions: Actions, config: EnvConfig) -> Path | None:
    """The entry of the observation that is the mask."""
    space = getattr(env, "observation_space", None)
    if config.action_mask == "off" or not isinstance(space, gymnasium.Space):
        return None
    declared = dict(leaves(space))
    paths = list(dict.fromkeys(path[:end] for path in declared for end in range(1, len(path) + 1)))
    if config.action_mask != "auto":
        return next((path for path in paths if _dotted(path) == config.action_mask), None)
    found = [path for path in paths if path[-1] in NAMES]
    found = [path for path in found if len(path) == min(map(len, found))]
    if len(found) > 1:
        raise InputError(
            f"Both {name_of(found[0])} and {name_of(found[1])} could be the action mask. "
            f"Name it, as in --env.action_mask {_dotted(found[0])}, or use off."
        )
    if found or ("mask",) not in paths:
        return found[0] if found else None
    if {("obs",), ("observation",)} & set(paths) and actions.layouts(_shape(env, ("mask",))):  # Tianshou's
        return ("mask",)
    if actions.layouts(_shape(env, ("mask",))) and _holds_flags(declared.get(("mask",))):
        raise InputError(
            "observation['mask'] has the size of an action mask, but that name is also used for other things. "
            f"If it says which actions are allowed, use --env.action_mask mask. {_OFF}"
        )
    return None


def may_be_ambiguous(actions: Actions, given: Any) -> bool:
    """Whether a mask of this form could have either layout. Without one, whether a flat one could."""
    shape = (actions.count,) if given is None else as_array(given).shape
    return not actions.masks_apart(given) and len(actions.layouts(shape)) > 1


def declared_layout(actions: Actions, env: Any, given: Any, config: EnvConfig) -> Layout | None:
    """What the user or a convention says of an ambiguous mask."""
    if config.mask_layout != "auto":
        return config.mask_layout
    is_flat = as_array(given).ndim <= 1
    if is_flat and "AsGymnasium" in class_names(env):
        return "combinations"
    return "dimensions" if is_flat and actions.mask_from[-1] == "action_masks" else None


def allowed_by_dimension(actions: Actions, given: np.ndarray) -> np.ndarray:
    """Nothing, if `given` cannot be meant so."""
    allowed = dataclasses.replace(actions, mask_layout="dimensions").allowed(given.ravel() > 0, given.shape)
    return allowed & (not actions.sets_padding(given))  # type: ignore[no-any-return]


def shown_layout(actions: Actions, masks: Sequence[np.ndarray]) -> Layout:
    """What a trial's ambiguous masks can only mean. A guess would send forbidden actions."""
    if not masks or not all(allowed_by_dimension(actions, mask).any() for mask in masks):
        return "combinations"
    # Rows that vary and never touch their padding would be a strange table of combinations.
    has_padding = masks[0].size > sum(actions.sizes)
    if has_padding and len({mask.tobytes() for mask in masks}) > 2:
        return "dimensions"
    raise InputError(
        f"The action mask {masks[0].astype(int).tolist()} has two readings for choices of {list(actions.sizes)}. "
        "If it has a flag for each choice of each dimension, use --env.mask_layout dimensions. "
        "If it has one for each combination, use --env.mask_layout combinations."
    )


def _stack(env: Any, actions: Actions, path: Path) -> int:
    """How many masks the entry holds."""
    shapes = [space.shape or () for own, space in leaves(env.observation_space) if own[: len(path)] == path]
    if "FrameStackObservation" in class_names(env) and all(len(shape) > 1 for shape in shapes):
        newest = shapes[0][1:] if len(shapes) == 1 else (sum(math.prod(shape[1:]) for shape in shapes),)
        if actions.layouts(newest):
            return int(shapes[0][0])
    if not actions.layouts(shape := _shape(env, path)):
        wanted = f"{actions.count} actions. Give one per action"
        wanted = wanted if actions.count < 1e6 else f"{sum(actions.sizes)} choices. Give one per choice of each factor"
        raise InputError(f"{name_of(path)} has {math.prod(shape)} flags for {wanted}. {_OFF}")
    return 1


def _shape(env: Any, path: Path) -> tuple[int, ...]:
    """That of an entry, or of all inside it joined."""
    shapes = [space.shape or () for own, space in leaves(env.observation_space) if own[: len(path)] == path]
    return shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)


def _holds_flags(space: Any) -> bool:
    is_box = isinstance(space, gymnasium.spaces.Box)
    return isinstance(space, gymnasium.spaces.MultiBinary) or (
        is_box and space.low.min() == 0 and space.high.max() == 1
    )


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
