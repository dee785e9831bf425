"""One checked instance of an environment, with pictures of it."""

from typing import Any, Protocol

import gymnasium
import numpy as np

from reverie.envs.hosted.pictures import Picture, as_picture, drawn
from reverie.envs.hosted.pool import EnvInstance
from reverie.errors import InputError
from reverie.spaces.actions import Actions
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces


class Watched(EnvInstance, Protocol):
    @property
    def env(self) -> gymnasium.Env[Any, Any]: ...
    @property
    def spaces(self) -> Spaces: ...


class RenderedEnv:
    def __init__(self, instance: Watched, frame_skip: int) -> None:
        env: gymnasium.Env[Any, Any] = instance.env
        self.instance, actions = instance, instance.spaces.actions
        frames_per_second = getattr(env, "metadata", {}).get("render_fps")
        self.steps_per_second: float | None = frames_per_second and frames_per_second / frame_skip
        meanings: list[Any] = getattr(getattr(env, "unwrapped", None), "get_action_meanings", list)()
        self.action_names = list(map(str, meanings)) if len(meanings) == actions.width else _names(actions)

    def picture(self, frame: Observation) -> Picture:
        """What the environment draws; or else what the agent sees in `frame`, its present observation."""
        picture = drawn(self.instance.env)
        if picture is None and not frame.images:
            raise InputError(
                "The environment draws no picture, and its observation is no image. Let its factory take "
                'render_mode="rgb_array", and let render() return an array [height, width, 3].'
            )
        return self.seen(frame) if picture is None else picture

    def seen(self, frame: Observation) -> Picture:
        """The first image of `frame`. Any but pixels is stretched from black to white."""
        image = frame.images[0]
        if self.instance.spaces.images[0].scaling == "pixels":
            return as_picture(image)
        return as_picture((image - image.min()) / max(float(np.ptp(image)), 1e-9))


def _names(actions: Actions) -> list[str]:
    if not actions.factored:
        return [
            str(np.round(actions.choices(code), 3) if actions.bins else actions.decode(code))
            for code in range(actions.count)
        ]
    chosen = actions.choices(actions.padded_places.T).reshape(max(actions.sizes), -1)
    return [f"{factor}: {own:g}" for factor, size in enumerate(actions.sizes) for own in chosen[:size, factor]]
