"""A cheap hosted environment with short, noisy episodes that end in both ways."""

import itertools

import gymnasium
import numpy as np

_RESETS = itertools.count()


class Drift(gymnasium.Env):
    """A point that drifts until it leaves [-1, 1], or for nine steps. With `repeatable` off it ignores its seed."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, repeatable=True):
        self.repeatable = repeatable

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.repeatable else next(_RESETS))
        self.place, self.age = self.np_random.uniform(-0.2, 0.2), 0
        return self._observe(), {}

    def step(self, action):
        self.place += 0.4 * (action - 0.5) + self.np_random.normal(0, 0.2)
        self.age += 1
        terminated = abs(self.place) > 1
        info = {"is_success": terminated, "=age": self.age}
        return self._observe(), 1 + 0.1 * self.place, terminated, self.age == 9 and not terminated, info

    def _observe(self):
        return np.array([self.place, self.age], np.float32)
