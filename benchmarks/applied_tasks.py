"""Tasks with many candidates, several decisions a step or hidden state. Most have a rule of thumb to beat.

Train on one with `reverie train dqn benchmarks/applied_tasks.py:JobShop`.
"""

import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import DiscretizeAction, FrameStackObservation, ReshapeObservation, TransformAction

Shown = tuple[Any, dict[str, Any]]
Stepped = tuple[Any, float, bool, bool, dict[str, Any]]


class Task(gymnasium.Env):
    def begin(self) -> None:
        raise NotImplementedError

    def play(self, action: Any) -> tuple[float, bool]:
        """The reward, and whether the episode is over."""
        raise NotImplementedError

    def show(self) -> Shown:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Shown:
        super().reset(seed=seed)
        self.begin()
        return self.show()

    def step(self, action: Any) -> Stepped:
        reward, is_over = self.play(action)
        observation, info = self.show()
        return observation, float(reward), bool(is_over), False, info


class JobShop(Task):
    """Put one of 12 waiting jobs on one of 8 machines, 40 times. Each costs its weight times the time that it ends."""

    JOBS, MACHINES, ORDERS = 12, 8, 40
    observation_space = Dict(
        minutes=Box(0, 1e3, (JOBS, MACHINES), np.float64),  # 0 where the machine cannot do the job
        weight=Box(0, 10, (JOBS,), np.float64),
        busy_until=Box(0, 1e4, (MACHINES,), np.float64),
        left=Box(0, ORDERS, (1,), np.float64),
    )
    action_space = Discrete(JOBS * MACHINES)

    def begin(self) -> None:
        self.minutes, self.weight = np.zeros((self.JOBS, self.MACHINES)), np.zeros(self.JOBS)
        self.busy_until, self.left = np.zeros(self.MACHINES), self.ORDERS
        for job in range(self.JOBS):
            self.admit(job)

    def admit(self, job: int) -> None:
        random = self.np_random
        minutes = random.uniform(5, 60) * random.uniform(0.5, 2, self.MACHINES)
        fits = random.random(self.MACHINES) < 0.6
        fits[random.integers(self.MACHINES)] = True
        self.minutes[job], self.weight[job] = minutes * fits, random.integers(1, 10)

    def play(self, action: int) -> tuple[float, bool]:
        job, machine = divmod(int(action), self.MACHINES)
        self.busy_until[machine] += self.minutes[job, machine]
        cost, self.left = self.weight[job] * self.busy_until[machine], self.left - 1
        self.minutes[job], self.weight[job] = 0, 0
        if self.left >= self.JOBS:
            self.admit(job)
        return -cost, self.left == 0

    def show(self) -> Shown:
        observation = {name: np.array(getattr(self, name), float, ndmin=1) for name in self.observation_space}
        return observation, {"action_mask": self.minutes.ravel() > 0}

    @staticmethod
    def rule(observation: Any) -> int:
        """The earliest finish for its weight."""
        finish = (observation["busy_until"] + observation["minutes"]) / np.maximum(observation["weight"], 1)[:, None]
        return int(np.where(observation["minutes"] > 0, finish, np.inf).argmin())


class Route(Task):
    """Drive to each of 12 to 20 stops in a unit square, and back to the depot. The cost is the distance."""

    STOPS = 20
    observation_space = Dict(
        stops=Box(-2, 2, (STOPS, 4), np.float64),  # the way there, its length, and the length from there to the depot
        depot=Box(-1, 1, (2,), np.float64),  # the way there
    )
    action_space = Discrete(STOPS)

    def begin(self) -> None:
        self.stops, self.depot = self.np_random.random((self.STOPS, 2)), self.np_random.random(2)
        self.position, self.waiting = self.depot, np.arange(self.STOPS) < self.np_random.integers(12, self.STOPS + 1)

    def play(self, action: int) -> tuple[float, bool]:
        distance = np.linalg.norm(self.stops[action] - self.position)
        self.position, self.waiting[action] = self.stops[action], False
        is_over = not self.waiting.any()
        return -distance - is_over * np.linalg.norm(self.depot - self.position), is_over

    def show(self) -> Shown:
        ways = self.stops - self.position
        rows = np.column_stack([ways, np.hypot(*ways.T), np.hypot(*(self.stops - self.depot).T)])
        observation = {"stops": rows * self.waiting[:, None], "depot": self.depot - self.position}
        return observation, {"action_mask": self.waiting.copy()}

    @staticmethod
    def rule(observation: Any) -> int:
        """The nearest stop."""
        return int(np.where(observation["stops"].any(axis=1), observation["stops"][:, 2], np.inf).argmin())


class Packing(Task):
    """60 requests for processors and memory each pay their price, if put on one of 10 servers. Action 0 passes."""

    SERVERS, REQUESTS = 10, 60
    observation_space = Dict(
        free=Box(0, 1, (SERVERS, 2), np.float64),
        request=Box(0, 2, (3,), np.float64),  # processors, memory and price
        left=Box(0, REQUESTS, (1,), np.float64),
    )
    action_space = Discrete(1 + SERVERS)

    def begin(self) -> None:
        self.free, self.left = np.ones((self.SERVERS, 2)), self.REQUESTS
        self.draw()

    def draw(self) -> None:
        size = self.np_random.uniform(0.05, 0.5, 2)
        self.request = np.append(size, size.sum() * self.np_random.uniform(0.5, 1.5))

    def play(self, action: int) -> tuple[float, bool]:
        price, self.left = self.request[2] * (action > 0), self.left - 1
        if action > 0:
            self.free[action - 1] -= self.request[:2]
        self.draw()
        return price, self.left == 0

    def show(self) -> Shown:
        observation = {name: np.array(getattr(self, name), float, ndmin=1) for name in self.observation_space}
        return observation, {"action_mask": np.append(True, (self.free >= self.request[:2]).all(axis=1))}

    @staticmethod
    def rule(observation: Any) -> int:
        """The tightest fit."""
        rest = observation["free"] - observation["request"][:2]
        fits = (rest >= 0).all(axis=1)
        return 1 + int(np.where(fits, rest.sum(axis=1), np.inf).argmin()) if fits.any() else 0


def _lines(side: int, length: int) -> np.ndarray:
    """The cells of each straight line of that length."""
    starts = itertools.product(np.ndindex(side, side), [(0, 1), (1, 0), (1, 1), (1, -1)])
    lines = np.array([start + np.outer(np.arange(length), way) for start, way in starts])
    return lines[((lines >= 0) & (lines < side)).all(axis=(1, 2))] @ [side, 1]


class FourInARow(Task):
    """On a 6×6 board. The opponent begins, and follows the rule; but half of its unforced moves are random."""

    SIDE = 6
    LINES = _lines(SIDE, 4)
    observation_space = Box(-1, 1, (SIDE, SIDE), np.int8)  # 1 for the agent's stones
    action_space = Discrete(SIDE * SIDE)

    def begin(self) -> None:
        self.board = np.zeros(self.SIDE**2, np.int8)
        self.reply()

    def reply(self) -> None:
        is_idle = self.forced(-self.board) is None and self.np_random.random() < 0.5
        self.board[self.np_random.choice(np.flatnonzero(self.board == 0)) if is_idle else self.rule(-self.board)] = -1

    def play(self, action: int) -> tuple[float, bool]:
        self.board[action] = 1
        if self.board[self.LINES].sum(axis=1).max() == 4:
            return 1, True
        if not self.board.all():
            self.reply()
        has_lost = self.board[self.LINES].sum(axis=1).min() == -4
        return -1.0 * has_lost, has_lost or self.board.all()

    def show(self) -> Shown:
        return self.board.reshape(self.SIDE, -1).copy(), {"action_mask": self.board == 0}

    @classmethod
    def forced(cls, board: np.ndarray) -> int | None:
        """A cell that wins, or else one that blocks."""
        sums = board[cls.LINES].sum(axis=1)
        for line in (*cls.LINES[sums == 3], *cls.LINES[sums == -3]):
            return int(line[board[line] == 0][0])
        return None

    @classmethod
    def rule(cls, observation: Any) -> int:
        """Win, block, or else lengthen the most and the longest open lines."""
        board = observation.ravel()
        if (cell := cls.forced(board)) is not None:
            return cell
        stones, promise = board[cls.LINES], np.zeros(len(board))
        np.add.at(promise, cls.LINES, ((stones >= 0).all(axis=1) * 4.0 ** stones.sum(axis=1))[:, None])
        return int(np.where(board == 0, promise, -1).argmax())


class Batteries(Task):
    """Charge or drain each battery at one of five rates, for 48 hours, against a noisy daily price."""

    def __init__(self, count: int = 12) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (count + 3,)), MultiDiscrete([5] * count)

    def begin(self) -> None:
        self.hour, self.charge = 0, np.zeros(self.action_space.shape)

    def play(self, action: np.ndarray) -> tuple[float, bool]:
        change = np.clip(self.charge + (np.asarray(action) - 2) / 2, 0, 4) - self.charge
        self.hour, self.charge = self.hour + 1, self.charge + change
        bought = np.where(change > 0, change / 0.95, change * 0.95).sum()
        return -self.price * bought - 2 * np.abs(change).sum(), self.hour == 48

    def show(self) -> Shown:
        self.price = 60 + 35 * np.sin(2 * np.pi * (self.hour - 14) / 24) + self.np_random.normal(0, 10)
        return np.float32([*self.charge, self.price, self.hour % 24, 48 - self.hour]), {}

    @staticmethod
    def rule(observation: Any) -> np.ndarray:
        """Buy below one price, and sell above another."""
        price = observation[-3]
        return np.full(len(observation) - 3, 4 if price < 40 else 0 if price > 80 else 2)


class Cue(Task):
    """One of four cues is shown at the start. After 10 to 50 steps of noise, naming it pays 1."""

    observation_space = Box(-np.inf, np.inf, (7,))  # the cue, whether it is asked for, and noise
    action_space = Discrete(4)

    def begin(self) -> None:
        self.cue, self.delay, self.age = self.np_random.integers(4), self.np_random.integers(10, 51), 0

    def play(self, action: int) -> tuple[float, bool]:
        is_asked, self.age = self.age == self.delay, self.age + 1
        return is_asked and action == self.cue, is_asked

    def show(self) -> Shown:
        cue = (np.arange(4) == self.cue) & (self.age == 0)
        return np.float32([*cue, self.age == self.delay, *self.np_random.normal(size=2)]), {}


class Diagnosis(Task):
    """Eight sensors of three readings, and eight treatments that have nothing to do with one sensor each."""

    observation_space, action_space = Box(-np.inf, np.inf, (8, 3)), Discrete(8)
    FIRST, SECOND = (np.random.default_rng(0).normal(size=own) / own[0] ** 0.5 for own in [(24, 12), (12, 8)])

    def begin(self) -> None:
        self.age = 0

    def play(self, action: int) -> tuple[float, bool]:
        self.age += 1
        return np.tanh(self.readings.ravel() @ self.FIRST) @ self.SECOND[:, action], self.age == 10

    def show(self) -> Shown:
        self.readings = self.np_random.normal(size=(8, 3)).astype(np.float32)
        return self.readings, {}


def pendulum_window() -> gymnasium.Env:
    """The last five observations, and five torques."""
    return FrameStackObservation(DiscretizeAction(gymnasium.make("Pendulum-v1"), 5), 5)


def acrobot_table() -> gymnasium.Env:
    """Six numbers in two rows, and each torque twice."""
    env = TransformAction(gymnasium.make("Acrobot-v1"), lambda action: action % 3, Discrete(6))
    return ReshapeObservation(env, (2, 3))
