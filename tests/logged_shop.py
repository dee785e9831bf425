"""A log with a known answer: three steps, in each of which the right action depends on the price."""

import gymnasium
import numpy as np
import pandas


class Shop(gymnasium.Env):
    """Action 2 pays 1 above a price of one half, and action 0 below it. Action 1 pays 0.3. Action 3 is never logged."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3, (2,)), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self.show(), {}

    def show(self):
        self.price = self.np_random.choice([0.125, 0.25, 0.75, 0.875])
        return np.float32([self.price, self.left])

    def step(self, action):
        reward, self.left = [self.price < 0.5, 0.3, self.price > 0.5, -5][action], self.left - 1
        return self.show(), float(reward), self.left == 0, False, {}


def cautious(observation):
    return 1


def shop_log(episodes=400, chances=(0.2, 0.6, 0.2), scale=1.0):
    env, random, rows = Shop(), np.random.default_rng(0), []
    for episode in range(episodes):
        (price, left), _ = env.reset(seed=episode)
        for _ in range(3):
            seen, reward, terminated, *_ = env.step(action := int(random.choice(3, p=chances)))
            rows.append((episode, float(price), int(left), action, scale * reward, int(terminated)))
            price, left = seen
    return pandas.DataFrame(rows, columns=["episode", "price", "left", "action", "reward", "terminated"])
