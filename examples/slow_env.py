"""A slow environment. With `env.subprocess`, its instances step at the same time, each in a process of its own.
With `env.asynchronous` in its place, none of them waits for another.

reverie train dqn examples/slow_env.py:make_env --steps 10k --env.num-envs 4 --env.subprocess true
"""

import time
from typing import Any

import gymnasium


class Delay(gymnasium.Wrapper):
    """Stands in for a simulator's work."""

    def __init__(self, env: gymnasium.Env, seconds: float) -> None:
        super().__init__(env)
        self.seconds = seconds

    def step(self, action: int) -> tuple[Any, ...]:
        time.sleep(self.seconds)
        return self.env.step(action)


def make_env(seconds: float = 0.002) -> gymnasium.Env:
    return Delay(gymnasium.make("CartPole-v1"), seconds)
