"""Stand-ins for simulators. This file imports little, since every collector loads it."""

import time
from typing import Any

import gymnasium
import numpy as np


class Slow(gymnasium.Wrapper):
    """CartPole, whose step takes `seconds`; or, one time in ten, `rarely`. Its info names each episode."""

    def __init__(self, seconds: float, rarely: float | None = None) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seconds, self.rarely, self.luck = seconds, rarely or seconds, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.name = seed or 0
        return self.env.reset(seed=seed)

    def step(self, action: int) -> tuple[Any, ...]:
        time.sleep(self.rarely if self.luck.random() < 0.1 else self.seconds)
        return *self.env.step(action)[:4], {"name": self.name}


class Instant(gymnasium.Env):
    """Takes no time, and shows made-up vectors or Atari frames."""

    action_space = gymnasium.spaces.Discrete(6)

    def __init__(self, side: int | None = None) -> None:
        space = (0, 255, (side, side, 1), np.uint8) if side else (-1, 1, (8,), np.float32)
        self.observation_space = gymnasium.spaces.Box(*space, seed=0)
        self.frames = [self.observation_space.sample() for _ in range(64)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.age = 0
        return self.frames[0], {}

    def step(self, action: int) -> tuple[Any, ...]:
        self.age += 1
        return self.frames[self.age % 64], float(action == 0), self.age == 200, False, {}
