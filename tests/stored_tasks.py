"""The environments of the stored runs in `fixtures/format-1`. Their spaces and dynamics must never change."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class _Coin(gymnasium.Env):
    """Seven steps, each of which pays for naming a coin."""

    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.toss()

    def step(self, action):
        reward, self.age = float(np.ravel(action)[0] == self.coin), self.age + 1
        observation, info = self.toss()
        return observation, reward, self.age == 7, False, info

    def toss(self):
        self.coin = int(self.np_random.integers(2))
        return self.show()


class Picture(_Coin):
    observation_space = Box(0, 255, (40, 40), np.uint8)

    def show(self):
        picture = np.zeros((40, 40), np.uint8)
        picture[self.age : self.age + 33, 10 + 10 * self.coin : 14 + 10 * self.coin] = 255
        return picture, {}


class Masked(_Coin):
    observation_space, action_space = Box(0, 9, (2,)), MultiDiscrete([2, 3])

    def show(self):
        mask = (np.ones(2, np.int8), self.np_random.permutation(np.int8([0, 1, 1])))
        return np.float32([self.coin, self.age]), {"action_mask": mask}


class Mixed(_Coin):
    """Format 1 read each of these entries in a way that new runs do not."""

    observation_space = Dict(
        action_mask=Box(0, 1, (2,), np.int8),
        board=Box(0, 255, (7, 7, 3), np.uint8),
        time=Box(0, 2**62, (1,), np.int64),
        window=Box(-np.inf, np.inf, (20, 16)),
    )

    def show(self):
        return {
            "action_mask": np.ones(2, np.int8),
            "board": np.full((7, 7, 3), 1 + self.coin, np.uint8),
            "time": np.array([1_700_000_000 + 600_000 * self.age]),
            "window": np.full((20, 16), self.coin - self.age / 7, np.float32),
        }, {}


def first_steps(env, count=3):
    """The observation and the mask of a few steps."""
    steps = [env.reset(seed=0)]
    action = np.zeros(env.action_space.shape, int) if env.action_space.shape else 0
    steps += [env.step(action)[::4] for _ in range(count - 1)]
    return [(observation, info.get("action_mask")) for observation, info in steps]


def answers(policy, env_id):
    """What a policy makes of `first_steps`."""
    module, _, name = env_id.rpartition(":")
    found = {"values": [], "actions": []}
    for observation, mask in first_steps(globals()[name]() if module else gymnasium.make(name)):
        found["values"].append(policy.values(observation).tolist())
        found["actions"].append(np.asarray(policy(observation, mask)).tolist())
    return found
