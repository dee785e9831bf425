"""An environment under a Gymnasium id. The module before the colon is imported first, and registers it.

reverie train dqn examples.registered_env:Corridor-v0 --steps 10k
"""

from typing import Any

import gymnasium
from gymnasium.spaces import Discrete


class Corridor(gymnasium.Env):
    """Walk from cell 0 to cell 5. Each step costs 1, so the best return is -5."""

    observation_space = Discrete(6)
    action_space = Discrete(3, start=-1)  # left, stay, right

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.cell = max(self.cell + action, 0)
        return self.cell, -1.0, self.cell == 5, False, {}


gymnasium.register("Corridor-v0", entry_point=Corridor, max_episode_steps=30)
