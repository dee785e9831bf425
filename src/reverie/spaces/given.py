"""Checks of what a step gives beside its frame, the same for an environment, a Learner's caller and a policy's."""

from typing import Any

from reverie.spaces.actions import Mismatch, as_array
from reverie.spaces.observations import MAX_MAGNITUDE, Spaces


def read_number(value: Any, name: str) -> float:
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Mismatch(f"{value!r:.60} as its {name}. Give one number")
    return float(array.item())


def read_reward(value: Any) -> float:
    reward = value if isinstance(value, (float, int)) else read_number(value, "reward")
    if not abs(reward) < MAX_MAGNITUDE:
        raise Mismatch(f"a reward of {reward}. Keep rewards finite, never NaN; look for a division by zero")
    return float(reward)


def allows_all(mask: Any) -> bool:
    return isinstance(mask, str) and mask == "all"


def refuse_reset_pair(spaces: Spaces, observation: Any) -> None:
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        path = spaces.parts[0].path
        is_tuple_space = path and isinstance(path[0], int)
        if not is_tuple_space:
            raise Mismatch("the pair (observation, info) that reset() returns. Pass the observation alone")


def by_columns(spaces: Spaces, observation: Any) -> Any:
    """A mapping by name, such as a data frame or one of its rows, as an array. So are the mappings of a list."""
    if isinstance(observation, list) and observation and hasattr(observation[0], "keys"):
        return [by_columns(spaces, own) for own in observation]
    names = observation.keys() if hasattr(observation, "keys") else getattr(observation, "column_names", None)
    if (names := getattr(observation, "columns", None) if names is None else names) is None:
        return observation
    keys = {str(key).strip().lower(): key for key in names}
    if lacking := [name for name in spaces.columns if name.lower() not in keys]:
        raise Mismatch(f"no '{lacking[0]}'. Give each of {', '.join(spaces.columns):.300}")
    rows = as_array([as_array(observation[keys[name.lower()]]) for name in spaces.columns]).T
    return rows.reshape(*rows.shape[:-1], *spaces.parts[0].shape)
