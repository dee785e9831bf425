"""An environment from a file. `env.kwargs` go to the function or class after the colon.

reverie train dqn examples/factory_env.py:make_env --steps 20k --env.kwargs size=4 --log.info-keys is_success
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
Positions = dict[str, np.ndarray]


class Fetch(gymnasium.Env):
    """Reach a target on a square grid, for a reward of 1."""

    def __init__(self, size: int) -> None:
        position = Box(0, size - 1, (2,), np.int64)
        self.observation_space, self.action_space = Dict(agent=position, target=position), Discrete(len(MOVES))
        self.size = size

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Positions, dict[str, Any]]:
        super().reset(seed=seed)  # draw only from `np_random`, and a resumed run repeats exactly
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.agent, self.target = np.transpose(np.divmod(cells, self.size))
        return {"agent": self.agent, "target": self.target}, {}

    def step(self, action: int) -> tuple[Positions, float, bool, bool, dict[str, Any]]:
        self.agent = np.clip(self.agent + MOVES[action], 0, self.size - 1)
        arrived = np.array_equal(self.agent, self.target)
        return {"agent": self.agent, "target": self.target}, float(arrived), arrived, False, {"is_success": arrived}


def make_env(size: int = 5) -> gymnasium.Env:
    return TimeLimit(Fetch(size), max_episode_steps=4 * size)
