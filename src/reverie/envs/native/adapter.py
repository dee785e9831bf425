"""Shows a native environment as a Gymnasium one."""

from typing import Any

import gymnasium
import jax
import numpy as np

from reverie.compiler import options
from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError


class AsGymnasium(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, native: NativeEnv, max_steps: int | None = None, render_mode: str | None = None) -> None:
        self.native, self.max_steps, self.render_mode = native, max_steps or native.max_steps, render_mode
        self.observation_space, self.action_space = native.observation_space, native.action_space
        if hasattr(native, "action_masks") and type(native).action_mask is NativeEnv.action_mask:
            raise InputError("A native environment gives its mask in action_mask(state). Rename action_masks.")

        def shown(state: Any) -> Any:
            mask = native.action_mask(state)
            return native.observe(state), {} if mask is None else {"action_mask": mask}

        def reset(seed: Any) -> Any:
            state = native.reset(jax.random.key(seed))
            return state, shown(state)

        def step(state: Any, action: Any, seed: Any) -> Any:
            state, reward, terminated = native.step(state, action, jax.random.key(seed))
            return state, (shown(state), reward, terminated, native.has_timed_out(state))

        self._reset, self._step = options.jit(reset), options.jit(step)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._age = 0
        self.state, shown = self._reset(self._draw_seed())
        return jax.tree.map(_on_host, shown)  # type: ignore[no-any-return]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, result = self._step(self.state, _in_32_bits(action, self.action_space), self._draw_seed())
        (observation, info), reward, terminated, has_timed_out = jax.tree.map(_on_host, result)
        self._age += 1
        return observation, float(reward), bool(terminated), bool(has_timed_out) or self._age == self.max_steps, info

    def render(self) -> Any:
        return self.native.render(self.state)

    def get_action_meanings(self) -> list[str]:
        return list(self.native.action_names)

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


def _in_32_bits(action: Any, space: gymnasium.Space[Any]) -> Any:
    """As the compiled loop gives it."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _in_32_bits(action[key], entry) for key, entry in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(map(_in_32_bits, action, space))
    return np.asarray(action, np.float32 if np.issubdtype(space.dtype, np.floating) else np.int32)


def _on_host(array: jax.Array) -> Any:
    """A Discrete observation must be a number, not an array without axes."""
    return np.array(array) if array.ndim or array.dtype.kind != "i" else np.int64(array)
