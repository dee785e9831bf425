"""Shows an environment's pictures in place of its observations."""

from typing import Any

import gymnasium
import numpy as np
from jaxtyping import UInt8

from reverie.envs.checked import EnvFault, reset_result
from reverie.envs.config import EnvConfig
from reverie.envs.pictures import drawn, shrunk
from reverie.errors import InputError


class PixelEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """With `env.action_plane`, the observation is the frame and the number of the action before it."""

    def __init__(self, env: gymnasium.Env[Any, Any], config: EnvConfig) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env.pixels needs a gymnasium.Env, and was given {env!r:.60}. Derive it from that class.")
        super().__init__(env)
        if len(config.pixel_size) not in (0, 2):
            raise InputError(f"env.pixel_size = {list(config.pixel_size)} is no size. Give the height, then the width.")
        self._config, space = config, env.action_space
        try:
            reset_result(env, seed=0)
        except EnvFault as fault:
            raise InputError(str(fault.at("at step 0 of a trial episode"))) from fault.__cause__
        self.observation_space = gymnasium.spaces.Box(0, 255, self._frame().shape, np.uint8)
        self._sizes = np.ravel(getattr(space, "nvec", getattr(space, "n", 1)))
        if config.action_plane:
            actions = gymnasium.spaces.Discrete(int(self._sizes.prod()))
            self.observation_space = gymnasium.spaces.Tuple((self.observation_space, actions))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed)
        return (self._frame(), 0) if self._config.action_plane else self._frame(), info

    def step(self, action: Any) -> Any:
        _, *results = self.env.step(action)
        if not self._config.action_plane:
            return self._frame(), *results
        number = np.ravel_multi_index(np.ravel(action - self.action_space.start), self._sizes)  # type: ignore[attr-defined]
        return (self._frame(), number), *results

    def render(self) -> Any:
        return self._picture

    def _frame(self) -> UInt8[np.ndarray, "height width channels"]:
        self._picture = drawn(self.env)
        if self._picture is None:
            raise InputError(
                "env.pixels needs pictures, and the environment draws none. Let its factory take "
                'render_mode="rgb_array", and let render() return an array [height, width, 3].'
            )
        return shrunk(self._picture, self._config)
