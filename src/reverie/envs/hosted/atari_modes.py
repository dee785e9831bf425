"""An Atari game in another mode or difficulty, which ALE's vector environment cannot play."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real


class ModeEmulator:
    """Takes the arguments of a vector environment of one, and gives its results."""

    def __init__(
        self,
        game: str,
        img_height: int,
        img_width: int,
        grayscale: bool,
        frameskip: int,
        noop_max: int,
        **options: Any,
    ) -> None:
        from ale_py.env import AtariEnv

        self._env = AtariEnv(game, obs_type="ram", frameskip=1, **options)  # the cheapest observation
        self._frames, self._noop_max, self._action = frameskip, noop_max, 0
        self._grab = self._env.ale.getScreenGrayscale if grayscale else self._env.ale.getScreenRGB
        self._height, self._width = img_height, img_width
        self.single_action_space, self.meanings = self._env.action_space, self._env.get_action_meanings()

    def reset(self, seed: int) -> tuple[Any, ...]:
        self._env.reset(seed=seed)
        for _ in range(self._env.np_random.integers(self._noop_max)):
            self._env.step(0)
        return self._shown([self._grab()])

    def send(self, actions: Int[np.ndarray, "1"]) -> None:
        self._action = int(actions[0])

    def recv(self) -> tuple[Any, ...]:
        total, screens = 0.0, []
        for frame in range(self._frames):
            _, reward, terminated, truncated, _ = self._env.step(self._action)
            total += reward
            if terminated or truncated or frame >= self._frames - 2:
                screens.append(self._grab())
            if terminated or truncated:
                break
        shown, info = self._shown(screens)
        return shown, [total], [terminated], [truncated], info

    def _shown(self, screens: list[Any]) -> tuple[Any, dict[str, Any]]:
        rows = _averaged(np.max(screens, axis=0), self._height)
        resized = _averaged(rows.swapaxes(0, 1), self._width).swapaxes(0, 1)
        return resized.round().astype(np.uint8)[None, None], {"lives": [self._env.ale.lives()]}


def _averaged(image: Real[np.ndarray, "rows ..."], count: int) -> Float[np.ndarray, "count ..."]:
    """`count` rows, by area. A matrix product would wake BLAS's threads, which takes far longer."""
    edges = np.linspace(0, len(image), count + 1)
    rows = np.minimum(edges.astype(int), len(image) - 1)
    beyond = (rows + 1 - edges).reshape(-1, *[1] * (image.ndim - 1))  # the share of each edge's row that is past it
    sums = image.cumsum(axis=0, dtype=np.float32)[rows] - beyond * image[rows]
    return np.diff(sums, axis=0) * count / len(image)  # type: ignore[no-any-return]
