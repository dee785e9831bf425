"""Small stochastic tasks with a known optimum, for judging defaults that were not tuned on them.

Train on one with `reverie train dqn benchmarks/tasks.py:Queue`. Each task is a transition table, so `score` gives
a policy's expected return exactly, with no sampled episodes.
"""

import bisect
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int

State = tuple[int, ...]
Outcome = tuple[float, State | None, float]  # its chance, the next state (None ends the episode), the reward


class Task(gymnasium.Env, ABC):
    """Episodes begin in one of `starts`, at random, and are truncated after `horizon` steps."""

    starts: ClassVar[Sequence[State]]
    horizon: ClassVar[int]
    actions: ClassVar[int]

    @classmethod
    @abstractmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]: ...

    @classmethod
    @abstractmethod
    def space(cls) -> spaces.Space: ...

    @classmethod
    def observe(cls, state: State) -> Any:
        return np.array(state, np.float32)

    def __init__(self) -> None:
        self.observation_space, self.action_space = self.space(), spaces.Discrete(self.actions)
        self._draws = table_of(type(self)).draws

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self.starts[self.np_random.integers(len(self.starts))], 0
        return self.observe(self._state), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        edges, outcomes = self._draws[self._state][action]
        _, following, reward = outcomes[bisect.bisect(edges, self.np_random.random())]
        terminated = following is None
        self._state, self._steps = following or self._state, self._steps + 1
        return self.observe(self._state), reward, terminated, not terminated and self._steps >= self.horizon, {}


class Queue(Task):
    """Admit (1) or refuse (0) each job. It pays at once, and costs for as long as it waits. Rewards are ×100."""

    payments, room, service_chance, waiting_cost = (100, 200, 400, 800), 10, 0.4, 40.0
    starts, horizon, actions = tuple((2, kind) for kind in range(4)), 1000, 2

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Box(0, np.array([cls.room, len(cls.payments) - 1], np.float32))

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        length, kind = state
        admitted = action if length < cls.room else 0
        reward = admitted * cls.payments[kind] - cls.waiting_cost * length
        for served, chance in enumerate((1 - cls.service_chance, cls.service_chance)):
            for arrival in range(len(cls.payments)):
                yield chance / len(cls.payments), (max(length + admitted - served, 0), arrival), reward


class SlipperyGrid(Task):
    """Walk from S to G, past the pits O; one move in five slips sideways. Rewards are ×0.01, and cells are codes."""

    layout = (
        "S.....",
        "......",
        ".O..O.",
        "......",
        "..O...",
        "O....G",
    )
    size, moves = len(layout), ((-1, 0), (0, 1), (1, 0), (0, -1))
    goal_reward, pit_reward, step_reward = 0.01, -0.01, -0.0001
    starts, horizon, actions = ((0, 0),), 100, 4

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Discrete(cls.size**2)

    @classmethod
    def observe(cls, state: State) -> int:
        return state[0] * cls.size + state[1]

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        for turn, chance in ((0, 0.8), (-1, 0.1), (1, 0.1)):
            move = cls.moves[(action + turn) % 4]
            row, column = (min(max(at + by, 0), cls.size - 1) for at, by in zip(state, move, strict=True))
            ending = {"G": cls.goal_reward, "O": cls.pit_reward}.get(cls.layout[row][column])
            yield (chance, (row, column), cls.step_reward) if ending is None else (chance, None, ending)


class Inventory(Task):
    """Order 0, 200, 400 or 600 units, given the stock and the mean demand. Observations are in the hundreds."""

    room, lot, forecasts, forecast_change = 800, 200, (100, 300), 0.1
    price, unit_cost, delivery_cost, storage_cost = 0.02, 0.01, 1.5, 0.002
    starts, horizon, actions = ((0, 100), (0, 300)), 400, 4

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Box(0, cls.room, (2,))

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        stock, forecast = state
        on_hand = min(stock + action * cls.lot, cls.room)  # what does not fit is paid for and lost
        bill = action and cls.delivery_cost + cls.unit_cost * action * cls.lot
        surprises = range(-100, 101, 50)
        for surprise, following in itertools.product(surprises, cls.forecasts):
            sold = min(on_hand, forecast + surprise)
            chance = 1 - cls.forecast_change if following == forecast else cls.forecast_change
            reward = cls.price * sold - bill - cls.storage_cost * (on_hand - sold)
            yield chance / len(surprises), (on_hand - sold, following), reward


class Machine(Task):
    """Run (0), service (1) or replace (2) a machine that wears, while its product's price moves. A Dict observation."""

    broken, prices, price_change = 10, (0.5, 1.0, 2.0), 0.2
    service_cost, service_gain, replacement_cost = 0.5, 2, 3.0
    starts, horizon, actions = ((3, 0), (3, 1), (3, 2)), 400, 3

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Dict(wear=spaces.Box(0, cls.broken, (1,)), market=spaces.Discrete(len(cls.prices)))

    @classmethod
    def observe(cls, state: State) -> dict[str, Any]:
        return {"wear": np.array(state[:1], np.float32), "market": state[1]}

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        wear, market = state
        if action == 0:
            reward = cls.prices[market] * (1 - wear / cls.broken)
            wears = [(0.65, wear), (0.32, min(wear + 1, cls.broken)), (0.03, cls.broken)]
        elif action == 1:
            reward, wears = -cls.service_cost, [(1.0, wear if wear == cls.broken else max(wear - cls.service_gain, 0))]
        else:
            reward, wears = -cls.replacement_cost, [(1.0, 0)]
        for (chance, worn), following in itertools.product(wears, range(len(cls.prices))):
            shift = 1 - cls.price_change if following == market else cls.price_change / (len(cls.prices) - 1)
            yield chance * shift, (worn, following), reward


class Sale(Task):
    """Wait (0) or take (1) the day's offer, before the days run out. The one reward comes last, ×0.01."""

    offers, days, scale = (1, 2, 3, 4, 6, 8, 11, 15, 20), 12, 0.01
    starts, horizon, actions = tuple(itertools.product(offers, [days])), days, 2

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Box(0, np.array([max(cls.offers), cls.days], np.float32))

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        offer, days_left = state
        if action or days_left == 1:
            yield 1.0, None, cls.scale * action * offer
        else:
            yield from ((1 / len(cls.offers), (following, days_left - 1), 0.0) for following in cls.offers)


class Insurance(Task):
    """Send each parcel as it is (0), and lose 100 at the risk that it shows; or insure it (1) for 3."""

    risks, loss, premium = (0.005, 0.01, 0.02, 0.04, 0.06, 0.1), 100.0, 3.0
    starts, horizon, actions = tuple((kind,) for kind in range(len(risks))), 50, 2

    @classmethod
    def space(cls) -> spaces.Space:
        return spaces.Box(0, 1, (1,))

    @classmethod
    def observe(cls, state: State) -> Any:
        return np.float32([cls.risks[state[0]]])

    @classmethod
    def outcomes(cls, state: State, action: int) -> Iterator[Outcome]:
        risk = cls.risks[state[0]]
        costs = [(1.0, cls.premium)] if action else [(risk, cls.loss), (1 - risk, 0.0)]
        for (chance, cost), following in itertools.product(costs, cls.starts):
            yield chance / len(cls.starts), following, -cost


TASKS = {task.__name__: task for task in (Queue, SlipperyGrid, Inventory, Machine, Sale)}


class Table:
    """A task's reachable states and their dynamics. Returns are undiscounted, over the task's horizon."""

    def __init__(self, task: type[Task]) -> None:
        self.draws: dict[State, list[tuple[list[float], list[Outcome]]]] = {}
        pending = list(task.starts)
        while pending:
            if (state := pending.pop()) not in self.draws:
                options = [list(task.outcomes(state, action)) for action in range(task.actions)]
                self.draws[state] = [(list(itertools.accumulate(o[0] for o in one[:-1])), one) for one in options]
                pending += [following for one in options for _, following, _ in one if following]
        self.states, self._horizon = sorted(self.draws), task.horizon
        index = {state: number for number, state in enumerate(self.states)}
        self._starts = [index[state] for state in task.starts]
        self._rewards = np.zeros((len(index), task.actions))
        self._chances = np.zeros((len(index), task.actions, len(index)))
        for state, action in itertools.product(self.states, range(task.actions)):
            for chance, following, reward in self.draws[state][action][1]:
                self._rewards[index[state], action] += chance * reward
                if following:
                    self._chances[index[state], action, index[following]] += chance

    @functools.cached_property
    def optimum(self) -> float:
        """The best expected return of any policy, even one that counts the steps left."""
        values = self._action_values(lambda q: q.max(axis=1), self._horizon).max(axis=1)
        return float(values[self._starts].mean())

    def expected_return(self, policy: Int[np.ndarray, " states"] | Float[np.ndarray, "states actions"]) -> float:
        """Of a policy given as each state's action, or as each state's chances of the actions."""
        weights = np.eye(self._rewards.shape[1])[policy] if policy.ndim == 1 else policy
        values = (weights * self._action_values(lambda q: (weights * q).sum(axis=1), self._horizon)).sum(axis=1)
        return float(values[self._starts].mean())

    def best_actions(self, gamma: float) -> Int[np.ndarray, " states"]:
        """The policy that a perfect learner with this discount would find."""
        return self._action_values(lambda q: gamma * q.max(axis=1), int(20 / (1 - gamma))).argmax(axis=1)

    def _action_values(self, state_values: Callable[..., Any], steps: int) -> Float[np.ndarray, "states actions"]:
        q = np.zeros_like(self._rewards)
        for _ in range(steps):
            q = self._rewards + self._chances @ state_values(q)
        return q


table_of = functools.cache(Table)


def score(task: type[Task], policy: Callable[[list[Any]], Any]) -> float:
    """A policy's expected return as a fraction of the optimum.

    `policy` maps a list of observations to their actions, as one from `reverie.load` does. It must have no memory.
    """
    table = table_of(task)
    actions = np.asarray(policy([task.observe(state) for state in table.states]))
    return table.expected_return(actions) / table.optimum
