"""What a policy is compared with: random play, or the user's own rule."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from reverie import plugins
from reverie.envs.hosted.checked import ENV_ERRORS
from reverie.errors import InputError, describe
from reverie.spaces.actions import Actions, Code, Mismatch, allows
from reverie.spaces.data import Observation
from reverie.wording import on_command_line

RANDOM = "random"

# From a frame, and the observation and the mask as the environment gave them.
Choice = Callable[[Observation, tuple[Any, Any]], Code]
Baseline = Callable[[int], Choice]  # how it plays the episode with this seed


def random_play(actions: Actions) -> Baseline:
    def begin(episode_seed: int) -> Choice:
        random = np.random.default_rng([episode_seed, 1])  # not the environment's own stream
        if actions.masked or actions.factored:
            return lambda frame, _: actions.pick(frame.mask, random)
        return lambda frame, _: int(random.random() * actions.count)

    return begin


class Rule:
    """A function of the observation, or a class whose instances are. Each episode has an instance of its own."""

    def __init__(self, rule: str | Callable[..., Any]) -> None:
        if not (callable(rule) or (isinstance(rule, str) and ":" in rule)):
            own = "path/to/file.py:name" if on_command_line() else "a function of the observation"
            raise InputError(f"{rule!r:.60} is no baseline. Give {RANDOM}, or your own rule as {own}.")
        self._rule = plugins.load(rule) if isinstance(rule, str) else rule
        self.name = rule.rpartition(":")[2] if isinstance(rule, str) else getattr(rule, "__name__", "rule")
        self.name = self.name.replace("<lambda>", "rule")

    def baseline(self, actions: Actions) -> Baseline:
        def begin(_: int) -> Choice:
            rule = self._call(self._rule) if inspect.isclass(self._rule) else self._rule
            takes_mask = "action_mask" in self._call(inspect.signature, rule).parameters

            def choose(frame: Observation, given: tuple[Any, Any]) -> Code:
                action = self._call(rule, given[0], **({"action_mask": frame.mask} if takes_mask else {}))
                try:
                    code = actions.code(action)
                except Mismatch as error:
                    raise InputError(f"The baseline '{self.name}' returned {error}.") from None
                if not allows(frame.mask, code):
                    raise InputError(
                        f"The baseline '{self.name}' returned {action!r:.60}, which the mask forbids. "
                        "Give it a parameter action_mask, and choose among what that allows."
                    )
                return code

            return choose

        return begin

    def _call(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except ENV_ERRORS as error:
            raise InputError(
                f"The baseline '{self.name}' raised {describe(error)}. It must map an observation to an action."
            ) from error
