"""Checks and copies what a user's own loop passes in. Each function raises `Mismatch` and changes nothing."""

import math
from typing import Any

import numpy as np

from reverie.envs.hosted.masks import may_be_ambiguous
from reverie.spaces.actions import Mismatch, as_array
from reverie.spaces.data import Observation
from reverie.spaces.observations import MAX_MAGNITUDE, Spaces


def read_frame(spaces: Spaces, observation: Any, mask: Any, knows_layout: bool) -> tuple[Observation, bool]:
    """The frame at age 0, and whether its mask is known. One that is not allows everything."""
    actions = spaces.actions
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        first = spaces.parts[0].path
        if not (first and isinstance(first[0], int)):
            raise Mismatch("the pair (observation, info) that reset() returns. Pass the observation alone")
    if not actions.masked:
        if mask is not None:
            raise Mismatch("an action_mask, but this Learner has none. Make it with masks=True")
        return spaces.encode(observation, None, 0), True
    if mask is None or (isinstance(mask, str) and mask == "all"):
        allowed = np.ones(actions.count, bool)
    elif not knows_layout and len(actions.sizes) > 1 and may_be_ambiguous(actions, mask):
        raise Mismatch(
            f"an action_mask that has two readings for choices of {list(actions.sizes)}. Give a tuple with a mask "
            'for each dimension, or make the Learner with the override env.mask_layout: "dimensions" or "combinations"'
        )
    else:
        allowed = actions.read_mask(mask)
    if not spaces.mask_is_observed:
        return spaces.encode(observation, allowed, 0), mask is not None
    frame = spaces.encode(observation, None, 0)
    return frame._replace(mask=frame.mask & allowed), True


def read_reward(value: Any) -> float:
    reward = value if type(value) is float else _number(value, "reward")
    if not math.fabs(reward) < MAX_MAGNITUDE:
        raise Mismatch(f"a reward of {reward}. Keep rewards finite, never NaN; look for a division by zero")
    return reward


def read_flag(value: Any, name: str) -> bool:
    if type(value) is not bool and _number(value, name) not in (0, 1):
        raise Mismatch(f"{value!r:.60} as its {name}. Give True or False")
    return bool(value if type(value) is bool else _number(value, name))


def _number(value: Any, name: str) -> float:
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Mismatch(f"{value!r:.60} as its {name}. Give one number")
    return float(array.item())
