import gymnasium
import numpy as np

import reverie


class Guess(gymnasium.Env):
    """Naming the coin pays 1, and each episode adds noise that no action changes. `steps` counts all instances'."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2, start=5)
    steps = 0

    def __init__(self, shown=True, pay=1.0, noise=0.0, length=1, heads=0.5):
        self.shown, self.pay, self.noise, self.length, self.heads = shown, pay, noise, length, heads

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def show(self):
        self.coin = int(self.np_random.random() < self.heads)
        return np.float32([self.coin * self.shown])

    def step(self, action):
        type(self).steps, self.age = self.steps + 1, self.age + 1
        reward = self.pay * (action == 5 + self.coin) + self.noise * self.np_random.normal()
        return self.show(), reward, self.age == self.length, False, {}


def many():
    return gymnasium.vector.SyncVectorEnv([Guess] * 3)


def right(observation):
    return 5 + observation[0]


def wrong(observation):
    return 6 - int(observation[0])


class FirstOnly:
    """Right at an episode's first step alone."""

    is_first = True

    def __call__(self, observation):
        was_first, self.is_first = self.is_first, False
        return right(observation) if was_first else wrong(observation)


def outside(observation):
    return 0


def broken(observation):
    return observation["price"]


def trained(out, overrides=None, steps=3000, env="Guess", **kwargs):
    overrides = {"env.kwargs": kwargs} | (overrides or {})
    return reverie.train("auto", f"{__file__}:{env}", steps=steps, out=out, overrides=overrides)
