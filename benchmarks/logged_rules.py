"""Rules that make logs on the suite's tasks: a mediocre one and a near-optimal one for each."""

import functools
from typing import Any

import applied_tasks
import numpy as np
import suite_tasks
import tasks


def cart_pole_mediocre(observation: Any) -> int:
    return int(observation[3] > 0)


def cart_pole_good(observation: Any) -> int:
    return int(observation @ [0.05, 0.3, 3, 1] > 0)


@functools.cache
def _taxi_actions() -> np.ndarray:
    table, values = suite_tasks.taxi().unwrapped.P, np.zeros((500, 6))
    _, following, rewards, ends = np.array([[table[state][own][0] for own in range(6)] for state in range(500)]).T
    for _ in range(100):
        values = (rewards + 0.99 * (1 - ends) * values.max(axis=1)[following.astype(int)]).T
    return values.argmax(axis=1)


def taxi_good(observation: int) -> int:
    return int(_taxi_actions()[observation])


def taxi_mediocre(observation: int, action_mask: np.ndarray) -> int:
    """In one state of ten it takes the first allowed action, right or not."""
    return taxi_good(observation) if observation * 7919 % 101 > 10 else int(action_mask.argmax())


def blackjack_mediocre(observation: Any) -> int:
    return int(observation[0] < 19)


blackjack_good = suite_tasks.basic_strategy


def queue_mediocre(observation: Any) -> int:
    return int(observation[0] < 3)


@functools.cache
def _queue_actions() -> dict[tasks.State, int]:
    table = tasks.table_of(tasks.Queue)
    return dict(zip(table.states, table.best_actions(0.99).tolist(), strict=True))


def queue_good(observation: Any) -> int:
    return _queue_actions()[tuple(map(int, observation))]


job_shop_good = applied_tasks.JobShop.rule
