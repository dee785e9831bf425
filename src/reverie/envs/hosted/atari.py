"""Atari games through ALE's vector environment, which emulates, pools and resizes on a thread of its own.

Each instance is a vector of one. Instances then run side by side between `send` and `receive`, and each episode can
have its own seed, which an exact resume needs.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jaxtyping import UInt8

from reverie.envs.config import AtariConfig
from reverie.envs.hosted.atari_modes import ModeEmulator
from reverie.envs.hosted.checked import CheckedEnv, StepResult
from reverie.errors import InputError
from reverie.spaces.data import Observation

FRAMES_PER_STEP = 4
SCREEN = (210, 160)
NOOPS = 30
FIRE_STEPS = 3  # sticky actions at 0.25 ignore all twelve frames once in 17 million games
CROP_HEIGHT, CROP_TOP, CROP_SIDE = 110, 18, 84  # the 2013 DQN paper's, scaled to `atari.size`


def is_game(spec: EnvSpec) -> bool:
    """Whether `AtariGame` can play the id as it was registered. Any other is an ordinary environment."""
    options = spec.kwargs
    is_other = options.get("obs_type") == "ram" or options.get("continuous") or options.get("sound_obs")
    return str(spec.entry_point).startswith("ale_py.") and not (is_other or spec.additional_wrappers)


def registered_settings(spec: EnvSpec) -> dict[str, Any]:
    """The settings that do what the id was registered with."""
    settings: dict[str, Any] = {"atari.full_actions": True} if spec.kwargs.get("full_action_space") else {}
    if (frames := spec.kwargs.get("max_num_frames_per_episode")) and frames != AtariConfig().max_frames:
        settings["atari.max_frames"] = frames
    if spec.max_episode_steps:
        skip = np.mean(range(*own)) if isinstance(own := spec.kwargs.get("frameskip", 4), tuple) else own
        settings["env.max_steps"] = math.ceil(spec.max_episode_steps * skip / FRAMES_PER_STEP)
    return settings


def settled(config: AtariConfig, spec: EnvSpec) -> tuple[float, int]:
    """The chance of a sticky action, and the most no-ops, where the settings leave them to the id."""
    sticky = float(spec.kwargs.get("repeat_action_probability", 0.25)) if config.sticky is None else config.sticky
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
        modes = {key: spec.kwargs[key] for key in ("mode", "difficulty") if spec.kwargs.get(key) is not None}
        # ALE presses FIRE for a single frame, which a sticky action drops.
        presses_itself = config.fire_reset and bool(sticky or modes)

        def emulator(height: int, width: int, grey: bool) -> Any:
            options: dict[str, Any] = {
                "max_num_frames_per_episode": config.max_frames,
                "repeat_action_probability": sticky,
                "full_action_space": config.full_actions,
                "img_height": height,
                "img_width": width,
                "grayscale": grey,
                "frameskip": FRAMES_PER_STEP,
                "noop_max": noops + 1,  # ALE draws below this
            }
            if modes:
                return ModeEmulator(spec.kwargs["game"], **options, **modes)
            return AtariVectorEnv(
                spec.kwargs["game"],
                num_envs=1,
                num_threads=1,
                stack_num=1,  # the replay stores each frame once, and stacks them when it samples
                reward_clipping=False,
                use_fire_reset=config.fire_reset and not presses_itself,
                **options,
            )

        size = config.size
        height, top = (size * CROP_HEIGHT // CROP_SIDE, size * CROP_TOP // CROP_SIDE) if config.crop else (size, 0)
        self._rows = slice(top, top + size)
        # The vector environment cannot render, so a second emulator, in colour, plays the same moves.
        self._emulators = [emulator(height, size, grey=True), *([emulator(*SCREEN, grey=False)] if render_mode else [])]
        self._screen: UInt8[np.ndarray, "height width 3"] | None = None
        self._is_stepping, self.lives = False, 0
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size), np.uint8)
        self.action_space = self._emulators[0].single_action_space
        first = self._emulators[0]
        self._meanings: list[str] = first.meanings if modes else [action.name for action in first.ale.get_action_set()]
        # The presses must leave a step of the game, however short it is.
        presses = min(FIRE_STEPS, (config.max_frames - noops - 1) // FRAMES_PER_STEP)
        self._presses = presses if presses_itself and "FIRE" in self._meanings else 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._drain()
        own_seed = int(self.np_random.integers(2**31 - 1))
        results = [emulator.reset(seed=own_seed) for emulator in self._emulators]
        frame, info = self._shown(results)
        for _press in range(self._presses):
            frame, _, _, _, info = self.step(self._meanings.index("FIRE"))
        return frame, info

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
        return self._meanings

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


class CheckedAtari(CheckedEnv):
    """Emulates from `send` on, and flags lost lives if the settings ask for that."""

    env: AtariGame

    def reset(self, seed: int) -> Observation:
        frame = super().reset(seed)
        self._lives = self.env.lives
        return frame

    def send(self, action: Any) -> None:
        self.env.begin_step(action)

    def receive(self) -> StepResult:
        outcome = super().receive()
        lost, self._lives = self.env.lives < self._lives, self.env.lives
        if lost and self.env.config.life_loss and not (outcome.terminated or outcome.truncated):
            return outcome._replace(life_lost=True)
        return outcome
