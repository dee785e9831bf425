"""Makes one step of several."""

from typing import Any

import gymnasium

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
        result: Any = self.env.step(action)
        for _ in range(self._times - 1):
            if len(result) != 5 or result[2] or result[3]:  # a malformed result is reported further out
                break
            observation, reward, terminated, truncated, info = self.env.step(action)
            result = (observation, 1.0 * result[1] + reward, terminated, truncated, result[4] | info)
        return result
