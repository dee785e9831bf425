"""Environments that keep state where Gymnasium's interface does not show it."""

import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

LAYOUT = random.random()  # drawn on import


class Shift(gymnasium.Env):
    """Episodes of `length` steps, each of which pays `pay()`."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def __init__(self, length=7):
        self.length = length

    def pay(self):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.age % 7, 0]), self.pay(), self.age == self.length, False, {}


class GlobalDice(Shift):
    def pay(self):
        return np.random.normal() + random.random()


class RareDice(Shift):
    """Draws nothing for as long as it is watched."""

    steps = 0

    def pay(self):
        self.steps += 1
        return random.random() if self.steps > 300 else 0.0


class SpaceDice(Shift):
    def __init__(self):
        super().__init__()
        self.action_space = Discrete(1000)

    def pay(self):
        return float(self.action_space.sample())


class DrawnWorld(Shift):
    def __init__(self):
        super().__init__()
        self.wage = np.random.rand() + random.random() + LAYOUT

    def pay(self):
        return self.wage


class Calendar(Shift):
    """An episode's return is its number, which is paid at its end."""

    day = -1

    def reset(self, **arguments):
        self.day += 1
        return super().reset(**arguments)

    def pay(self):
        return float(self.day) if self.age == self.length else 0.0


class Match(gymnasium.Wrapper):
    """Three games, each with its own limit of 200 steps, are one episode."""

    def __init__(self):
        super().__init__(gymnasium.make("MountainCar-v0"))

    def reset(self, **arguments):
        self.games = 1
        return self.env.reset(**arguments)

    def step(self, action):
        shown, reward, terminated, truncated, info = self.env.step(action)
        if self.games == 3 or not (terminated or truncated):
            return shown, reward, terminated, truncated, info
        self.games += 1
        return self.env.reset()[0], reward, False, False, info


class BrokenPipe(Shift):
    """Its simulator dies after 30 steps, and from then on both step() and close() fail."""

    steps = 0

    def pay(self):
        self.steps += 1
        self.close()
        return 1.0

    def close(self):
        if self.steps > 30:
            raise BrokenPipeError(32, "Broken pipe")
