"""Reads what a policy is given: one observation or a batch, and their masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from reverie.envs.config import EnvConfig
from reverie.envs.hosted.pictures import as_picture, shrunk
from reverie.errors import InputError
from reverie.spaces.actions import Actions, Mismatch, as_array
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation
from reverie.spaces.given import allows_all, by_columns, refuse_reset_pair
from reverie.spaces.observations import Spaces


def read_frames(
    spaces: Spaces, env: EnvConfig, observation: Any, mask: Any, last_actions: Int[np.ndarray, " batch"]
) -> tuple[Observation, bool]:
    """A batch of frames, and whether it was given as a batch."""
    try:
        frames, is_batch = _encoded(spaces, _as_seen(observation, env, last_actions) if env.pixels else observation)
        given = _masks(spaces.actions, mask, len(frames.age), is_batch)
    except Mismatch as error:
        raise InputError(f"The policy was given {error}.") from None
    return frames._replace(mask=given if frames.mask is None else given & frames.mask), is_batch


def _as_seen(pictures: Any, env: EnvConfig, last_actions: Int[np.ndarray, " batch"]) -> Any:
    """What the environment rendered, as it was shown in training."""
    array = as_array(pictures)
    has_channels = array.ndim > 2 and array.shape[-1] in (1, 3, 4)
    array = array if has_channels else array[..., None]
    if array.ndim not in (3, 4) or not array.size or array.dtype.kind not in "biuf":
        raise Mismatch(
            f"the shape {as_array(pictures).shape}, but it learned from pixels. Give what env.render() returns"
        )
    frames = np.array([shrunk(as_picture(one[..., :3]), env) for one in array.reshape(-1, *array.shape[-3:])])
    last = last_actions if len(frames) == len(last_actions) else np.zeros(len(frames), np.int32)
    frames, last = (frames, last) if array.ndim == 4 else (frames[0], last[0])
    return (frames, last) if env.action_plane else frames


def _encoded(spaces: Spaces, observation: Any) -> tuple[Observation, bool]:
    first = spaces.parts[0]
    observation = by_columns(spaces, observation) if spaces.columns else observation
    refuse_reset_pair(spaces, observation)
    if first.path and isinstance(observation, list | np.ndarray) and len(observation):
        try:  # a list of dicts or tuples
            return batch_frames([spaces.encode(single, None, 0) for single in observation]), True
        except Mismatch:
            if isinstance(first.path[0], str):
                raise
    shape = as_array(first.find(observation)).shape
    if len(shape) == len(first.given_shape) + 1 and shape[1:] == first.given_shape:
        if shape[0] == 0:
            raise Mismatch("an empty batch. Give at least one observation")
        return spaces.encode(observation, None, np.zeros(shape[0]), shape[:1]), True
    return batch_frames([spaces.encode(observation, None, 0)]), False


def _masks(actions: Actions, given: Any, count: int, is_batch: bool) -> Bool[np.ndarray, "batch flags"]:
    if given is None or allows_all(given):
        return np.ones((count, actions.width), bool)
    if is_batch and isinstance(given, Mapping):
        given = _rows_of(given)
    elif is_batch and not np.iterable(given):
        given = [given]
    rows, everything = given if is_batch else [given], np.ones(actions.width, bool)
    masks = np.array([everything if allows_all(row) else actions.read_mask(row) for row in rows])
    if len(masks) != count:
        raise Mismatch(f"{len(masks)} action masks for {count} observations. Give one for each")
    return masks


def _rows_of(batch: Any) -> list[Any]:
    """A vector environment gives a batch of dicts as a dict of batches."""
    if not isinstance(batch, Mapping):
        return list(batch) if np.iterable(batch) else []
    return [dict(zip(batch, row, strict=True)) for row in zip(*map(_rows_of, batch.values()), strict=False)]
