"""Shows an environment's pictures in place of its observations."""

from typing import Any

import gymnasium
import numpy as np
from jaxtyping import UInt8

from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import EnvFault, reset_result
from reverie.envs.hosted.masks import MOVED, observed_mask_path
from reverie.envs.hosted.pictures import drawn, shrunk
from reverie.errors import InputError
from reverie.spaces.action_spaces import describe_actions
from reverie.spaces.describe import declared_space
from reverie.spaces.observations import entry_at
from reverie.spaces.structure import MAX_COMBINED_ACTIONS


class PixelEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """With `env.action_plane`, the observation is the frame and the number of the action before it."""

    def __init__(self, env: gymnasium.Env[Any, Any], config: EnvConfig) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env.pixels needs a gymnasium.Env, and was given {env!r:.60}. Derive it from that class.")
        super().__init__(env)
        if len(config.pixel_size) not in (0, 2):
            raise InputError(f"env.pixel_size = {list(config.pixel_size)} is no size. Give the height, then the width.")
        self._config, self._is_reset = config, False
        if config.pixel_size:  # no reset is spent, which an environment that counts its episodes would notice
            self._declare((*config.pixel_size, 1 if config.grey else 3))
            return
        try:
            self.reset(seed=0)
        except EnvFault as fault:
            raise InputError(str(fault.at("at step 0 of a trial episode"))) from fault.__cause__

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_result(self.env, seed)
        frame = self._frame()
        if not self._is_reset:  # the first reset may set the spaces
            self._declare(frame.shape)
            self._is_reset = True
        return (frame, 0) if self._config.action_plane else frame, self._with_mask(info, observation)

    def step(self, action: Any) -> Any:
        observation, *results, info = self.env.step(action)
        shown = (self._frame(), self._actions.code(action)) if self._config.action_plane else self._frame()
        return shown, *results, self._with_mask(info, observation)

    def render(self) -> Any:
        return self._picture

    def _declare(self, shape: tuple[int, ...]) -> None:
        self._actions = describe_actions(declared_space(self.env, "action_space"), self._config.action_bins)
        self._mask_path = observed_mask_path(self.env, self._actions, self._config)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        if self._config.action_plane:
            if self._config.factored == "on" or self._actions.count > MAX_COMBINED_ACTIONS:
                raise InputError("env.action_plane shows one number, and factored actions have several. Leave it out.")
            actions = gymnasium.spaces.Discrete(self._actions.count)
            self.observation_space = gymnasium.spaces.Tuple((self.observation_space, actions))

    def _with_mask(self, info: Any, observation: Any) -> Any:
        """A mask inside the observation would be lost with it, and moves to `info`."""
        if self._mask_path is None or observation is None:
            return info
        return {MOVED: entry_at(observation, self._mask_path), **info}

    def _frame(self) -> UInt8[np.ndarray, "height width channels"]:
        self._picture = drawn(self.env)
        if self._picture is None:
            raise InputError(
                "env.pixels needs pictures, and the environment draws none. Let its factory take "
                'render_mode="rgb_array", and let render() return an array [height, width, 3].'
            )
        return shrunk(self._picture, self._config)
