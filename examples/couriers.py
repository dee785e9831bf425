"""Many candidates: give each parcel to one of up to 30 couriers, or turn it down.

reverie train dqn examples/couriers.py:Couriers --steps 30k
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

MOST, PARCELS = 30, 50


class Couriers(gymnasium.Env):
    observation_space = Dict(
        couriers=Box(0, 100, (MOST, 2)),  # a row for each: minutes to the parcel, and parcels carried
        parcel=Box(0, 100, (2,)),  # its fee, and how many more will come
    )
    action_space = Discrete(MOST + 1)  # the last turns the parcel down

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.at_work = np.arange(MOST) < self.np_random.integers(10, MOST + 1)
        self.loads, self.left = np.zeros(MOST), PARCELS
        return self.next_parcel()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        if action < MOST:
            self.loads[action] += 1
            reward = self.fee - self.minutes[action] * self.loads[action]
        self.left -= 1
        observation, info = self.next_parcel()
        return observation, reward, self.left == 0, False, info

    def next_parcel(self) -> tuple[Any, dict[str, Any]]:
        self.minutes, self.fee = self.np_random.uniform(2, 40, MOST), self.np_random.uniform(5, 25)
        rows = np.column_stack([self.minutes, self.loads]) * self.at_work[:, None]  # zeros are padding
        observation = {"couriers": np.float32(rows), "parcel": np.float32([self.fee, self.left])}
        return observation, {"action_mask": np.append(self.at_work, True)}
