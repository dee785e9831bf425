"""An environment that never ends. `env.max_steps` truncates its episodes, and values still look past the cut.

reverie train dqn examples/endless_env.py:Stock --steps 20k --env.max-steps 50
"""

from typing import Any

import gymnasium
from gymnasium.spaces import Discrete

SHELF, PRICE, COST, RENT = 8, 3.0, 1.0, 0.2


class Stock(gymnasium.Env):
    """Each day, order up to three items. Then up to three customers come, and what is left costs rent."""

    observation_space = Discrete(SHELF + 1)
    action_space = Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = 0
        return self.stock, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        available = min(self.stock + action, SHELF)
        sold = min(int(self.np_random.integers(4)), available)
        self.stock = available - sold
        return self.stock, PRICE * sold - COST * action - RENT * self.stock, False, False, {}
