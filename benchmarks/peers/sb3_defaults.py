"""Trains Stable-Baselines3's DQN or PPO with its default settings on a task of the suite, and plays the result.

Neither reads masks, so a forbidden action is replaced by a random allowed one. Observations are flattened.
"""

import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from clocks import answer, read_job

sys.path.append(str(Path(__file__).parent.parent))
import suite_tasks


def allowed(action: int, mask: Any, random: np.random.Generator) -> int:
    return int(action if mask is None or mask[action] else random.choice(np.flatnonzero(mask)))


class Plain(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self._entry = "image" if isinstance(space, gymnasium.spaces.Dict) and "mission" in space.spaces else None
        self._space = space[self._entry] if self._entry else space
        self._divisor = 255 if getattr(space, "dtype", None) == np.uint8 else 1
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (gymnasium.spaces.flatdim(self._space),))

    def flat(self, seen: Any) -> np.ndarray:
        numbers = gymnasium.spaces.flatten(self._space, seen[self._entry] if self._entry else seen)
        return numbers.astype(np.float32) / self._divisor

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        seen, self._info = self.env.reset(**kwargs)
        return self.flat(seen), {}

    def step(self, action: int) -> tuple[Any, ...]:
        seen, *rest, self._info = self.env.step(allowed(action, self._info.get("action_mask"), self.np_random))
        return self.flat(seen), *rest, {}


if __name__ == "__main__":
    job, random = read_job(), np.random.default_rng(0)
    torch.set_num_threads(1)
    env = Plain(suite_tasks.make(job["task"]))
    model = getattr(stable_baselines3, job["algorithm"])("MlpPolicy", env, seed=job["seed"], device="cpu")
    model.learn(job["steps"])
    seconds = time.process_time()

    def policy(observations: list[Any], masks: list[Any] | None) -> list[int]:
        actions, _ = model.predict(np.stack([env.flat(own) for own in observations]), deterministic=True)
        return [allowed(*pair, random) for pair in zip(actions, masks or [None] * len(actions), strict=True)]

    answer(
        {"return": suite_tasks.mean_return(job["task"], policy), "cpu_seconds": seconds}, "stable-baselines3", "torch"
    )
