"""Checks and copies what a user's own loop passes in. Each function raises `Mismatch` and changes nothing."""

from typing import Any

import numpy as np

from reverie.envs.hosted.masks import may_be_ambiguous
from reverie.spaces.actions import Mismatch
from reverie.spaces.data import Observation
from reverie.spaces.given import allows_all, read_number, refuse_reset_pair
from reverie.spaces.observations import Spaces


def read_frame(spaces: Spaces, observation: Any, mask: Any, knows_layout: bool) -> tuple[Observation, bool]:
    """The frame at age 0, and whether its mask is known. One that is not allows everything."""
    actions = spaces.actions
    refuse_reset_pair(spaces, observation)
    if not actions.masked:
        if mask is not None:
            raise Mismatch("an action_mask, but this Learner has none. Make it with masks=True")
        return spaces.encode(observation, None, 0), True
    if mask is None or allows_all(mask):
        allowed = np.ones(actions.width, bool)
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


def read_flag(value: Any, name: str) -> bool:
    flag = value if type(value) is bool else read_number(value, name)
    if flag not in (0, 1):
        raise Mismatch(f"{value!r:.60} as its {name}. Give True or False")
    return bool(flag)
