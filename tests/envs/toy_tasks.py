"""Environments small enough to work out by hand."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import CheckedEnv
from reverie.envs.trial import read_env
from reverie.spaces.describe import describe_spaces


class Sampled(gymnasium.Env):
    """Shows samples of any space for five steps, and insists on actions of its own space."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        if action not in self.action_space:
            raise ValueError(f"{action!r} is not in {self.action_space}")
        self.age += 1
        return self.observation_space.sample(), 1.0, self.age == 5, False, {}


def spaces_for(observation_space, action_space=None, **settings):
    return describe_spaces(Sampled(observation_space, action_space), **settings)


def read(env, stored=None, **settings):
    """How a run reads `env`, after its trial."""
    return read_env(env, EnvConfig(**settings), lambda spaces: CheckedEnv(env, spaces, None), stored)


class Showing(gymnasium.Env):
    """Shows `show(random)` for five steps."""

    action_space = Discrete(2)

    def __init__(self, observation_space, show):
        self.observation_space, self.show, self.calls = observation_space, show, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.calls = 0, self.calls + 1
        return self.show(self.np_random), {}

    def step(self, action):
        self.age, self.calls = self.age + 1, self.calls + 1
        return self.show(self.np_random), 0.0, self.age == 5, False, {}


class Counter(gymnasium.Env):
    """Shows its age, pays its action, and never ends. `spoil` rewrites the result of its step number `at`."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Discrete(2)

    def __init__(self, spoil=None, at=1):
        self.spoil, self.at, self.steps = spoil, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        result = (np.full(2, self.age, np.float32), float(action), False, False, {})
        return self.spoil(*result) if self.spoil and self.steps == self.at else result


class Licensed(Counter):
    """A simulator of which one instance may be open in a process."""

    open_instances: ClassVar[list] = []

    def __init__(self):
        if self.open_instances:
            raise RuntimeError("the licence is in use")
        super().__init__()
        self.open_instances.append(self)

    def close(self):
        self.open_instances.remove(self)
