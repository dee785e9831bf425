"""One Gymnasium environment, with everything that it returns checked and copied."""

import inspect
import math
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from reverie.envs.hosted.masks import WATCHED_KEYS, mask_method
from reverie.errors import RunError, describe, warn
from reverie.spaces.action_spaces import action_choices
from reverie.spaces.actions import NOTHING, Code, Mismatch
from reverie.spaces.data import Observation
from reverie.spaces.given import read_number, read_reward
from reverie.spaces.observations import MAX_MAGNITUDE, OutsideCategories, Spaces

ENV_ERRORS = (Exception, SystemExit)  # an environment that calls sys.exit() has failed, whatever its status
_NUMBERS = frozenset((float, int, np.float64, np.float32))
_OLD_API = "which looks like the old Gym API"
_STEP_RESULT = "(observation, reward, terminated, truncated, info)"


class EnvFault(RunError):
    """The environment raised, or broke its contract. Whoever knows the step adds it with `at`."""

    def at(self, place: str) -> RunError:
        call, _, rest = str(self).partition(" ")
        error = RunError(f"{call}, {place}, {rest}")
        error.__cause__ = self.__cause__
        return error


class StepResult(NamedTuple):
    frame: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: tuple[float, ...]  # the episode's latest value of each chosen key; NaN if it has given none
    life_lost: bool = False  # the return ends here, but the episode goes on


class CheckedEnv:
    """`send` and `receive` are the two halves of a step, so that instances in other processes can overlap."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        spaces: Spaces,
        max_steps: int | None,
        info_keys: tuple[str, ...] = (),
    ) -> None:
        self.env, self.spaces, self.max_steps, self.info_keys = env, spaces, max_steps, info_keys
        self._inner = getattr(env, "unwrapped", env)
        self._age = 0
        self._action: Code = 0
        self._info: tuple[float, ...] = ()
        actions = spaces.actions
        self._mask_key = str(actions.mask_from[-1])
        self._mask_method: Callable[[], Any] | None = None
        self._late_keys = frozenset(() if actions.masked else WATCHED_KEYS[actions.mask_search])
        self._is_plain = not (actions.masked or info_keys)
        self._declarer: Any = env  # of the action space; asking it directly spares each step the wrappers
        self._action_space: Any = None
        self._choices: Any = None
        self.given: tuple[Any, Any] = (None, None)  # the latest observation and mask, as the environment gave them

    def reset(self, seed: int) -> Observation:
        self._age, self._info = 0, (math.nan,) * len(self.info_keys)
        observation, info = reset_result(self.env, seed)
        if self.spaces.actions.mask_from[0] == "method":
            self._mask_method = mask_method(self.env, self._mask_key)
        try:
            self._check_action_space()
            return self._frame(observation, info, "reset()", is_last=False)
        except Mismatch as error:
            raise EnvFault(f"reset() returned {error}.") from None

    def send(self, action: Code) -> None:
        self._action = action

    def receive(self) -> StepResult:
        try:
            result: Any = self.env.step(self.spaces.actions.decode(self._action))
        except ENV_ERRORS as error:
            raise EnvFault(f"step() {failure(error)}{_advice_under_wrapper(error)}") from error
        self._age += 1
        try:
            return (self._is_plain and self._ordinary_outcome(result)) or self._outcome(result)
        except Mismatch as error:
            raise EnvFault(f"step() returned {error}.") from None

    def close(self) -> None:
        close_env(self.env)

    def _ordinary_outcome(self, result: Any) -> StepResult | None:
        """A short way for a sound step in the middle of an episode. It leaves all else to `_outcome`."""
        if type(result) is not tuple or len(result) != 5:
            return None
        observation, reward, terminated, truncated, info = result
        if (
            (terminated is False or terminated is np.False_)
            and (truncated is False or truncated is np.False_)
            and type(reward) in _NUMBERS
            and -MAX_MAGNITUDE < reward < MAX_MAGNITUDE
            and type(info) is dict
            and (not info or self._late_keys.isdisjoint(info))
            and self._age != self.max_steps
            and self._declarer.action_space is self._action_space
        ):
            frame = self._latest = self.spaces.encode(observation, None, self._age)
            self.given = observation, None
            return tuple.__new__(StepResult, (frame, float(reward), False, False, (), False))
        return None

    def _outcome(self, result: Any) -> StepResult:
        count = len(result) if isinstance(result, (tuple, list)) else 1
        if count != 5:
            raise Mismatch(
                f"{count} value(s){f', {_OLD_API}' if count == 4 else ''}. Return {_STEP_RESULT}, as Gymnasium asks"
            )
        observation, reward, terminated, truncated, info = result
        reward = read_reward(reward)
        if not (isinstance(terminated, bool) and isinstance(truncated, bool)):
            terminated, truncated = (
                bool(read_number(terminated, "terminated")),
                bool(read_number(truncated, "truncated")),
            )
        info = info if isinstance(info, (dict, Mapping)) else {}
        if self.info_keys:
            self._info = tuple(
                read_number(info[key], f"info[{key!r}]") if info.get(key) is not None else before
                for key, before in zip(self.info_keys, self._info, strict=True)
            )
        truncated = not terminated and (truncated or self._age == self.max_steps)
        is_last = terminated or truncated
        if not is_last and self._declarer.action_space is not self._action_space:
            self._check_action_space()
        if observation is None and truncated:
            raise Mismatch("None as the observation of a truncated step. Values bootstrap from it, so give it")
        try:
            frame = self._frame(observation, info, None if terminated else "step()", is_last)
        except Mismatch as error:
            if not (terminated and (observation is None or isinstance(error, OutsideCategories))):
                raise
            frame = self._latest._replace(age=self._age)  # no target reads a terminal observation
        return StepResult(frame, reward, terminated, truncated, self._info)

    def _frame(self, observation: Any, info: Mapping[str, Any], call: str | None, is_last: bool) -> Observation:
        """`call` is what gave the observation; None if that has terminated, and left no state to ask for a mask."""
        actions, given, mask = self.spaces.actions, None, None
        if not actions.masked:
            if info and not self._late_keys.isdisjoint(info):
                self._refuse_late_mask(info)
        elif not self.spaces.mask_is_observed:
            given = info.get(self._mask_key) if self._mask_method is None else call and self._ask_for_mask(call)
            mask = np.ones(actions.width, bool) if given is None else actions.read_mask(given)
        frame = self.spaces.encode(observation, mask, self._age)
        if actions.masked and not actions.allows_some(frame.mask):
            if not is_last:
                raise Mismatch(
                    f"an action_mask that {NOTHING[actions.factored]}. End the episode there, or allow an action"
                )
            frame = frame._replace(mask=actions.never_empty(frame.mask))
        self.given, self._latest = (observation, given), frame
        return frame

    def _ask_for_mask(self, call: str) -> Any:
        assert self._mask_method is not None
        try:
            return self._mask_method()
        except ENV_ERRORS as error:
            raise EnvFault(f"{call} was followed by {self._mask_key}(), which {failure(error)}") from error

    def _refuse_late_mask(self, info: Mapping[str, Any]) -> None:
        for key in self._late_keys:
            if info.get(key) is not None:
                raise Mismatch(f"an {key}, but the first reset() gave none. Give it in both")

    def _check_action_space(self) -> None:
        """The first reset may still set it."""
        space = self._action_space = self.env.action_space
        self._declarer = self._inner if getattr(self._inner, "action_space", None) is space else self.env
        # This runs in every reset, where the general form would cost a small environment a step's time.
        choices = (int(space.n), int(space.start)) if isinstance(space, Discrete) else action_choices(space, 2)
        if choices != (self._choices or choices):
            raise Mismatch(
                f"with action_space changed to {self._action_space}. "
                'Keep one space that has every action, and give info["action_mask"] to say which are allowed'
            )
        self._choices = choices


def failure(error: BaseException) -> str:
    """The end of a sentence about a call that raised `error`."""
    if isinstance(error, SystemExit):
        return f"called sys.exit({'' if error.code is None else repr(error.code)}). Fix that in the environment."
    return f"raised {describe(error)}. Fix that in the environment."


def close_env(env: Any) -> None:
    """A simulator that has died often fails here too, which must not hide why it died, or undo a finished run."""
    try:
        getattr(env, "close", lambda: None)()
    except ENV_ERRORS as error:
        warn(f"close() {failure(error)}")


def reset_result(env: gymnasium.Env[Any, Any], seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    advice = "Write reset(self, *, seed=None, options=None) and return (observation, info), as Gymnasium asks."
    try:
        result = env.reset(seed=seed)
    except EnvFault:  # a wrapper of reverie's has met it first
        raise
    except ENV_ERRORS as error:
        if isinstance(error, TypeError) and not _takes_seed(env):
            raise EnvFault(
                f"reset() raised {describe(error)}. It takes no seed or options, {_OLD_API}. {advice}"
            ) from error
        raise EnvFault(f"reset() {failure(error)}") from error
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], (dict, Mapping))):
        raise EnvFault(f"reset() returned no info dict, {_OLD_API}. {advice}")
    return result[0], result[1]


def _takes_seed(env: Any) -> bool:
    """Wrappers pass on the options too."""
    inner = getattr(env, "unwrapped", env)
    try:
        inspect.signature(inner.reset).bind(seed=None, **({} if inner is env else {"options": None}))
    except TypeError:
        return False
    except ValueError:  # compiled code need not have a signature
        pass
    return True


def _advice_under_wrapper(error: BaseException) -> str:
    """A wrapper meets a result of four values before these checks can, and fails to unpack it."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    if isinstance(error, ValueError) and isinstance(frame.f_locals.get("self"), gymnasium.Wrapper):
        return f" The error arose in a wrapper. If what it wraps has the old Gym API, return {_STEP_RESULT} there."
    return ""
