"""One Gymnasium environment, with everything that it returns checked and copied."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from reverie.errors import RunError, describe
from reverie.spaces.actions import Mismatch, as_array
from reverie.spaces.data import Observation
from reverie.spaces.observations import MAX_MAGNITUDE, Spaces

_OLD_API = "which looks like the old Gym API"


class EnvFault(RunError):
    """The environment raised, or broke its contract. Whoever knows the step adds it with `at`."""

    def at(self, place: str) -> RunError:
        call, _, rest = str(self).partition(" ")
        error = RunError(f"{call}, {place}, {rest}")
        error.__cause__ = self.__cause__
        return error


class Outcome(NamedTuple):
    frame: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: tuple[float, ...]  # the episode's latest value of each chosen key; NaN if it has given none
    life_lost: bool = False  # the return ends here, but the episode goes on


class CheckedEnv:
    """`send` and `receive` are the two halves of a step, so that copies in other processes can overlap."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        spaces: Spaces,
        max_steps: int | None,
        info_keys: tuple[str, ...] = (),
    ) -> None:
        self.env, self.spaces, self.max_steps, self.info_keys = env, spaces, max_steps, info_keys
        self._age, self._action = 0, 0
        self._info: tuple[float, ...] = ()

    def reset(self, seed: int) -> Observation:
        self._age, self._info = 0, (math.nan,) * len(self.info_keys)
        observation, info = reset_result(self.env, seed)
        try:
            return self._frame(observation, info, is_last=False)
        except Mismatch as error:
            raise EnvFault(f"reset() returned {error}.") from None

    def send(self, action: int) -> None:
        self._action = action

    def receive(self) -> Outcome:
        try:
            result: Any = self.env.step(self.spaces.actions.decode(self._action))
        except Exception as error:
            if "expected 5, got 4" in str(error):  # a wrapper has met it first
                result = (None,) * 4
            else:
                raise EnvFault(f"step() raised {describe(error)}. Fix that in the environment.") from error
        self._age += 1
        try:
            return self._outcome(result)
        except Mismatch as error:
            raise EnvFault(f"step() returned {error}.") from None

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _outcome(self, result: Any) -> Outcome:
        count = len(result) if isinstance(result, (tuple, list)) else 1
        if count != 5:
            raise Mismatch(
                f"{count} value(s){f', {_OLD_API}' if count == 4 else ''}. "
                "Return (observation, reward, terminated, truncated, info), as Gymnasium asks"
            )
        observation, reward, terminated, truncated, info = result
        if not isinstance(reward, (float, int)):
            reward = _scalar(reward, "reward")
        if not abs(reward) < MAX_MAGNITUDE:
            raise Mismatch(f"a reward of {reward}. Keep rewards finite, never NaN; look for a division by zero")
        if not (isinstance(terminated, bool) and isinstance(truncated, bool)):
            terminated, truncated = (
                bool(_scalar(terminated, "terminated")),
                bool(_scalar(truncated, "truncated")),
            )
        info = info if isinstance(info, (dict, Mapping)) else {}
        if self.info_keys:
            self._info = tuple(
                _scalar(info[key], f"info[{key!r}]") if info.get(key) is not None else before
                for key, before in zip(self.info_keys, self._info, strict=True)
            )
        truncated = not terminated and (truncated or self._age == self.max_steps)
        frame = self._frame(observation, info, is_last=terminated or truncated)
        return Outcome(frame, float(reward), terminated, truncated, self._info)

    def _frame(self, observation: Any, info: Mapping[str, Any], is_last: bool) -> Observation:
        actions, given, mask = self.spaces.actions, info.get("action_mask"), None
        if actions.masked:
            mask = np.ones(actions.count, bool) if given is None else actions.read_mask(given)
            if not mask.any():
                if not is_last:
                    raise Mismatch("an action_mask that allows nothing. End the episode there, or allow an action")
                mask = ~mask
        elif given is not None:
            raise Mismatch("an action_mask, but the first reset() gave none. Give it in both")
        return self.spaces.encode(observation, mask, self._age)


def reset_result(env: gymnasium.Env[Any, Any], seed: int) -> tuple[Any, Mapping[str, Any]]:
    advice = "Write reset(self, *, seed=None, options=None) and return (observation, info), as Gymnasium asks."
    try:
        result = env.reset(seed=seed)
    except Exception as error:
        if isinstance(error, TypeError) and ("'seed'" in str(error) or "'options'" in str(error)):
            raise EnvFault(f"reset() takes no seed or options, {_OLD_API}. {advice}") from error
        raise EnvFault(f"reset() raised {describe(error)}. Fix that in the environment.") from error
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvFault(f"reset() returned no info dict, {_OLD_API}. {advice}")
    return result[0], result[1]


def _scalar(value: Any, name: str) -> float:
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise Mismatch(f"{value!r:.60} as its {name}. Give one number")
    return float(array.item())
