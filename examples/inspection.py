"""Hidden state: a part shows its flaw at one of 20 stations, and must be scrapped or shipped after the last.

reverie train r2d2 examples/inspection.py:Inspection --steps 40k
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

STATIONS = 20
SCRAP, SHIP = 0, 1


class Inspection(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (2,))  # a reading, and whether the line ends here
    action_space = Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.station, self.is_flawed = 0, self.np_random.random() < 0.5
        self.readings = self.np_random.normal(size=STATIONS + 1)
        self.readings[self.np_random.integers(STATIONS)] += 6 * self.is_flawed
        return self.shown(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.station == STATIONS:
            return self.shown(), float(action == (SCRAP if self.is_flawed else SHIP)), True, False, {}
        self.station += 1
        return self.shown(), 0.0, False, False, {}

    def shown(self) -> np.ndarray:
        return np.float32([self.readings[self.station], self.station == STATIONS])
