"""Action masks. Give `info["action_mask"]` from `reset` and `step`; the agent never takes an action marked 0.

An `action_masks()` method, or an `action_mask` entry in a Dict observation, works as well.

reverie train dqn examples/action_masks.py:Knapsack --steps 10k
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

WEIGHTS, WORTHS, CAPACITY = np.array([5, 4, 3, 2, 1]), np.array([6, 6, 5, 1, 1]), 7


class Knapsack(gymnasium.Env):
    """Pack items until none fits. The best return is 11, from the second and third."""

    observation_space = MultiBinary(len(WEIGHTS))
    action_space = Discrete(len(WEIGHTS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.packed = np.zeros(len(WEIGHTS), np.int8)
        return self.packed, {"action_mask": self.fitting()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.fitting()[action]:
            raise ValueError(f"item {action} is packed already, or too heavy")
        self.packed[action] = 1
        mask = self.fitting()  # it may allow nothing, but only as the episode ends
        return self.packed, WORTHS[action], not mask.any(), False, {"action_mask": mask}

    def fitting(self) -> np.ndarray:
        return (self.packed == 0) & (WEIGHTS + self.packed @ WEIGHTS <= CAPACITY)
