"""Fifteen tasks under no name, so that no preset's tuned table applies, each with the best return that is known.

Train on one with `reverie train auto benchmarks/suite_tasks.py:taxi`. Some need bsuite, MiniGrid or POPGym.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import applied_tasks
import gymnasium
import numpy as np
import tasks
from gymnasium.spaces import Box, Discrete

# A list of observations, and one of their masks or None, to a list of actions.
BatchPolicy = Callable[[list[Any], list[Any] | None], Sequence[Any]]

FIRST_EPISODE, AT_ONCE = 10_000, 100


class Bsuite(gymnasium.Env):
    """One of bsuite's environments, which take their seed when they are made."""

    def __init__(self, module: str, name: str, space: Box, **kwargs: int) -> None:
        self._make = functools.partial(
            getattr(importlib.import_module(f"bsuite.environments.{module}"), name), **kwargs
        )
        self._env = self._make(seed=0)
        self.observation_space, self.action_space = space, Discrete(self._env.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env = self._env if seed is None else self._make(seed=seed % 2**32)
        return self._shown(self._env.reset()), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._env.step(int(action))
        return self._shown(step), float(step.reward), step.last(), False, {}

    def _shown(self, step: Any) -> np.ndarray:
        space = self.observation_space
        return (step.observation.reshape(space.shape) * space.high).astype(space.dtype)


def _unnamed(env_id: str, **kwargs: Any) -> Callable[[], gymnasium.Env]:
    return lambda: gymnasium.make(env_id, **kwargs)


cart_pole, acrobot, mountain_car = map(_unnamed, ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"))
frozen_lake, taxi, blackjack = map(_unnamed, ("FrozenLake8x8-v1", "Taxi-v4", "Blackjack-v1"))
cliff, lunar_lander = _unnamed("CliffWalkingSlippery-v1", max_episode_steps=200), _unnamed("LunarLander-v3")
higher_lower = _unnamed("popgym:popgym-HigherLowerEasy-v0")
door_key = _unnamed("minigrid:MiniGrid-DoorKey-5x5-v0")
queue, insurance, packing, job_shop = tasks.Queue, tasks.Insurance, applied_tasks.Packing, applied_tasks.JobShop


def umbrella() -> gymnasium.Env:
    return Bsuite("umbrella_chain", "UmbrellaChain", Box(0, 1, (23,)), chain_length=10, n_distractor=20)


def catch() -> gymnasium.Env:
    return Bsuite("catch", "Catch", Box(0, 255, (10, 5, 1), np.uint8))


def basic_strategy(observation: tuple[int, int, int]) -> int:
    """The optimal policy of Sutton and Barto's figure 5.2."""
    total, shown, has_ace = observation
    if has_ace:
        return int(total < (18 if 2 <= shown <= 8 else 19))
    return int(total < (13 if shown in (2, 3) else 12 if 4 <= shown <= 6 else 17))


def optimum_of(env: gymnasium.Env) -> float:
    """Of a toy-text task, by dynamic programming over its transition table and its time limit."""
    table, values = env.unwrapped.P, np.zeros(env.observation_space.n)
    for _ in range(env.spec.max_episode_steps):
        values = np.array(
            [
                max(sum(p * (r + (not end) * values[to]) for p, to, r, end in own) for own in table[state].values())
                for state in range(len(values))
            ]
        )
    return float(env.unwrapped.initial_state_distrib @ values)


class Case(NamedTuple):
    about: str
    episodes: int  # 0 where the return is computed exactly
    best: float | Callable[[Any], int] | None  # a return; a rule to play; or None, to compute the optimum
    is_set_aside: bool = False


# The returns of classic control are the highest in RL Baselines3 Zoo's benchmark.md. Those of the applied tasks are
# the highest in docs/results.md, which beat their rules. DoorKey's is that of the shortest ways.
SUITE = {
    "cart_pole": Case("a long horizon", 50, 500.0),
    "mountain_car": Case("a sparse reward", 100, -100.8),
    "frozen_lake": Case("a sparse reward, and chance", 1_000, None),
    "taxi": Case("500 states, and masks", 500, None),
    "blackjack": Case("narrow margins", 20_000, basic_strategy),
    "umbrella": Case("a late reward, in noise", 500, lambda observation: int(observation[0])),
    "door_key": Case("an image, and a sparse reward", 50, 0.965),
    "queue": Case("a long horizon, and narrow margins", 0, None),
    "insurance": Case("rare losses", 0, None),
    "packing": Case("masks, and narrow margins", 200, 20.0),
    "acrobot": Case("a sparse reward", 100, -69.1, is_set_aside=True),
    "cliff": Case("rare losses", 500, None, is_set_aside=True),
    "catch": Case("an image", 200, 1.0, is_set_aside=True),
    "higher_lower": Case("chance", 200, lambda rank: int(rank > 6), is_set_aside=True),
    "job_shop": Case("96 actions, and masks", 200, -11_756.0, is_set_aside=True),
}
CASES = SUITE | {"lunar_lander": Case("a long horizon", 100, 242.1)}


def make(name: str) -> gymnasium.Env:
    return globals()[name]()


def mean_return(name: str, policy: BatchPolicy, gamma: float = 1.0) -> float:
    """Every policy plays the same episodes."""
    episodes = CASES[name].episodes or (AT_ONCE if gamma < 1 else 0)
    if not episodes:
        task = type(make(name))
        table = tasks.table_of(task)
        return table.expected_return(np.asarray(policy([task.observe(state) for state in table.states], None)))
    envs, total = [make(name) for _ in range(min(episodes, AT_ONCE))], 0.0
    for first in range(FIRST_EPISODE, FIRST_EPISODE + episodes, len(envs)):
        playing = [(env, *env.reset(seed=first + index)) for index, env in enumerate(envs)]
        discount = 1.0
        while playing:
            masks = [info["action_mask"] for _, _, info in playing if "action_mask" in info]
            actions = policy([observation for _, observation, _ in playing], masks or None)
            steps = [(env, *env.step(int(action))) for (env, _, _), action in zip(playing, actions, strict=True)]
            total, discount = total + discount * sum(step[2] for step in steps), discount * gamma
            playing = [(env, seen, info) for env, seen, _, *ends, info in steps if not any(ends)]
    return float(total / episodes)


def scale_of(name: str) -> tuple[float, float]:
    """The return of random play among the allowed actions, and the best that is known."""
    env, case, random = make(name), CASES[name], np.random.default_rng(0)
    if not case.episodes:
        table = tasks.table_of(type(env))
        return table.expected_return(np.full((len(table.states), env.actions), 1 / env.actions)), table.optimum

    def at_random(observations: list[Any], masks: list[Any] | None) -> Sequence[int]:
        return (random.random((len(observations), env.action_space.n)) * (masks or 1)).argmax(axis=1)

    if callable(case.best):
        return mean_return(name, at_random), mean_return(name, lambda seen, _: [case.best(own) for own in seen])
    return mean_return(name, at_random), optimum_of(env) if case.best is None else case.best
