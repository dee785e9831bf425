"""Several decisions a step: set the speed of eight pumps, so that each tank stays half full.

reverie train dqn examples/pumps.py:Pumps --steps 50k --env.action_bins 5
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

TANKS, HOURS = 8, 48


class Pumps(gymnasium.Env):
    observation_space = Box(0, 1, (TANKS,))  # the levels
    action_space = Box(0, 1, (TANKS,))  # the speeds

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.levels, self.hour = self.np_random.random(TANKS), 0
        return np.float32(self.levels), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        demand = self.np_random.uniform(0.1, 0.2, TANKS)
        self.levels, self.hour = np.clip(self.levels + 0.3 * action - demand, 0, 1), self.hour + 1
        return np.float32(self.levels), -np.abs(self.levels - 0.5).sum(), False, self.hour == HOURS, {}
