"""Atari games through ALE's vector environment, which emulates, pools and resizes on a thread of its own.

Each copy is a vector of one. Copies then run side by side between `send` and `receive`, and each episode can
have its own seed, which an exact resume needs.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jaxtyping import UInt8

from reverie.envs.checked import CheckedEnv, Outcome
from reverie.envs.config import AtariConfig
from reverie.errors import InputError
from reverie.spaces.data import Observation

FRAMES_PER_STEP = 4
SCREEN = (210, 160)
NOOPS = 30
CROP_HEIGHT, CROP_TOP, CROP_SIDE = 110, 18, 84  # the 2013 DQN paper's, scaled to `atari.size`


def settled(config: AtariConfig, spec: EnvSpec) -> tuple[float, int]:
    """The chance of a sticky action, and the most no-ops, where the settings leave them to the id."""
    sticky = float(spec.kwargs.get("repeat_action_probability", 0)) if config.sticky is None else config.sticky
    return sticky, (0 if sticky else NOOPS) if config.noops is None else config.noops


class AtariGame(gymnasium.Env[Any, Any]):
    """Whole games with raw rewards, as single grey frames."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, spec: EnvSpec, config: AtariConfig, render_mode: str | None = None, **kwargs: Any) -> None:
        from ale_py.vector_env import AtariVectorEnv

        if kwargs:
            raise InputError(
                f"An Atari game takes no env.kwargs, and was given {', '.join(kwargs)}. "
                "Use the [atari] settings, such as --atari.sticky 0.25."
            )
        self.spec, self.config, self.render_mode = spec, config, render_mode
        sticky, noops = settled(config, spec)

        def emulator(height: int, width: int, grey: bool) -> Any:
            return AtariVectorEnv(
                spec.kwargs["game"],
                num_envs=1,
                num_threads=1,
                max_num_frames_per_episode=config.max_frames,
                repeat_action_probability=sticky,
                full_action_space=config.full_actions,
                img_height=height,
                img_width=width,
                grayscale=grey,
                stack_num=1,  # the replay stores each frame once, and stacks them when it samples
                frameskip=FRAMES_PER_STEP,
                noop_max=noops + 1,  # ALE draws below this
                reward_clipping=False,
                use_fire_reset=config.fire_reset,
            )

        size = config.size
        height, top = (size * CROP_HEIGHT // CROP_SIDE, size * CROP_TOP // CROP_SIDE) if config.crop else (size, 0)
        self._rows = slice(top, top + size)
        # The vector environment cannot render, so a twin in colour plays the same moves.
        self._emulators = [emulator(height, size, grey=True), *([emulator(*SCREEN, grey=False)] if render_mode else [])]
        self._screen: UInt8[np.ndarray, "height width 3"] | None = None
        self._is_stepping, self.lives = False, 0
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size), np.uint8)
        self.action_space = self._emulators[0].single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._drain()
        own_seed = int(self.np_random.integers(2**31 - 1))
        results = [emulator.reset(seed=own_seed) for emulator in self._emulators]
        return self._shown(results)

    def begin_step(self, action: int) -> None:
        """Starts the step that `step` will then wait for."""
        for emulator in self._emulators:
            emulator.send(np.array([action], np.int32))
        self._is_stepping = True

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_stepping:
            self.begin_step(action)
        self._is_stepping = False
        results = [emulator.recv() for emulator in self._emulators]
        (frame, info), (_, reward, terminated, truncated, _) = self._shown(results), results[0]
        return frame, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._screen

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._emulators[0].ale.get_action_set()]

    def close(self) -> None:
        self._drain()
        self._emulators = []

    def _drain(self) -> None:
        if self._is_stepping:
            self.step(0)

    def _shown(self, results: list[Any]) -> tuple[UInt8[np.ndarray, "size size"], dict[str, Any]]:
        if self.render_mode:
            self._screen = results[1][0][0, 0]
        self.lives = int(results[0][-1]["lives"][0])
        return results[0][0][0, 0, self._rows], {"lives": self.lives}


class AtariCopy(CheckedEnv):
    """Emulates from `send` on, and flags lost lives if the settings ask for that."""

    env: AtariGame

    def reset(self, seed: int) -> Observation:
        frame = super().reset(seed)
        self._lives = self.env.lives
        return frame

    def send(self, action: int) -> None:
        self.env.begin_step(action)

    def receive(self) -> Outcome:
        outcome = super().receive()
        lost, self._lives = self.env.lives < self._lives, self.env.lives
        if lost and self.env.config.life_loss and not (outcome.terminated or outcome.truncated):
            return outcome._replace(life_lost=True)
        return outcome
