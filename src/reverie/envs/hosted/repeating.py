"""Makes one step of several."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from reverie.errors import InputError


class Repeating(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action until the episode ends or `times` are up. Rewards add up, and infos merge."""

    def __init__(self, env: gymnasium.Env[Any, Any], times: int) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env.frame_skip needs a gymnasium.Env, and was given {env!r:.60}. Derive it from that.")
        super().__init__(env)
        self._times = times

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        total, infos = 0.0, dict[str, Any]()
        for _ in range(self._times):
            result = self.env.step(action)
            try:
                observation, reward, terminated, truncated, info = result
                total += np.asarray(reward).item()
                has_ended = bool(terminated or truncated)
            except (TypeError, ValueError):
                return result  # the checks further out say what is wrong with it
            infos |= dict(info) if isinstance(info, Mapping) else {}
            if has_ended:
                break
        return observation, total, terminated, truncated, infos
