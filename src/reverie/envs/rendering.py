"""One checked copy of an environment, with pictures of it."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import UInt8

from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.making import checked, make_env
from reverie.errors import InputError, describe, missing_extra
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

Picture = UInt8[np.ndarray, "height width 3"]


class RenderedEnv:
    def __init__(self, config: EnvConfig, atari: AtariConfig, spaces: Spaces) -> None:
        try:
            asking = dataclasses.replace(config, kwargs=config.kwargs | {"render_mode": "rgb_array"})
            self._env = make_env(asking, None, atari)
        except InputError as error:
            if not isinstance(error.__cause__, TypeError):
                raise
            self._env = make_env(config, None, atari)  # it may render without being asked
        self.copy = checked(self._env, config, spaces, ())
        self.steps_per_second: float | None = getattr(self._env, "metadata", {}).get("render_fps")
        meanings: list[Any] = getattr(getattr(self._env, "unwrapped", None), "get_action_meanings", list)()
        actions = spaces.actions
        self.action_names = [str(actions.decode(index)) for index in range(actions.count)]
        if len(meanings) == actions.count:
            self.action_names = list(map(str, meanings))

    def picture(self, frame: Observation) -> Picture:
        """What the environment draws; or else the first image of `frame`, its present observation."""
        drawn = self._render()
        if isinstance(drawn, np.ndarray) and drawn.ndim in (2, 3):
            return _as_picture(drawn.reshape(*drawn.shape[:2], -1)[..., :3])
        if frame.images:
            return _as_picture(frame.images[0])
        raise InputError(
            "The environment draws no picture, and its observation is no image. Let its factory take "
            'render_mode="rgb_array", and let render() return an array [height, width, 3].'
        )

    def _render(self) -> Any:
        try:
            return self._env.render() if hasattr(self._env, "render") else None
        except NotImplementedError:
            return None
        except gymnasium.error.DependencyNotInstalled as error:
            raise missing_extra("Drawing this environment", "video") from error
        except Exception as error:
            raise InputError(f"render() raised {describe(error)}. Fix that in the environment.") from error


def _as_picture(image: np.ndarray) -> Picture:
    if image.shape[-1] != 3:
        image = image.max(axis=-1, keepdims=True).repeat(3, axis=-1)
    if image.dtype != np.uint8 or image.max() <= 1:
        low = min(float(image.min()), 0)
        image = (image - low) * (255 / max(float(image.max()) - low, 1e-9))
    return image.astype(np.uint8)
