"""A simulator that fails on request, and whose observations say which step of which episode they are."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

LENGTH = 7


class Flaky(gymnasium.Env):
    """Action 1 pays 1. Whoever removes the file `trigger` fails at its third step; with no trigger, all do."""

    observation_space = gymnasium.spaces.Box(0, 2**24, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault="", trigger="", driver=0, seconds=0.0):
        self.fault, self.trigger, self.seconds = fault if os.getpid() != driver else "", trigger, seconds

    def reset(self, *, seed=None, options=None):
        self.name, self.age = seed % 2**24, 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        time.sleep(self.seconds)
        if self.fault and self.age == 3 and self.is_triggered():
            if self.fault == "raises":
                raise ConnectionError("the licence server is gone")
            if self.fault == "dies":
                os._exit(9)
            time.sleep(3600)
        info = {"name": self.name, "process": os.getpid(), "parent": os.getppid()}
        return self.observe(), float(action), self.age == LENGTH, False, info

    def observe(self):
        return np.array([self.name, self.age], np.float32)

    def is_triggered(self):
        try:
            self.trigger and Path(self.trigger).unlink()
        except FileNotFoundError:
            return False
        return True
