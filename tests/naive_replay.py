"""Experience kept in plain lists, as the reference for the ring and its views."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from hypothesis import HealthCheck, settings, strategies

from reverie.replay.config import ReplayConfig
from reverie.replay.sampler import Sampler
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Observation, Transition

PROPERTY = settings(
    max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
DRAWS = 1024  # enough to hit every slot of these small rings


class Layout(NamedTuple):
    rows: int
    envs: int
    block_rows: int
    n_step: int
    stacking: Stacking
    prioritized: bool = False

    def __str__(self):
        kind = "prioritized" if self.prioritized else "uniform"
        padding = "repeat" if self.stacking.repeat else "zeros"
        return f"{kind}-{self.envs}envs-{self.n_step}step-{self.stacking.depth}{padding}"

    def blocks(self):
        """The endings of enough blocks to wrap around the ring twice."""
        row = strategies.text("...TX", min_size=self.envs, max_size=self.envs) | strategies.just("." * self.envs)
        block = strategies.lists(row, min_size=self.block_rows, max_size=self.block_rows)
        count = 2 * self.rows // self.block_rows + 2
        return strategies.lists(block, min_size=count, max_size=count)


@functools.cache
def compiled(layout):
    """An empty replay, `add` and `sample`. Each transition's extras are its row and its environment."""
    config = ReplayConfig(capacity=layout.rows * layout.envs, prioritized=layout.prioritized)
    sampler = Sampler(config, layout.stacking, layout.n_step, layout.envs, layout.block_rows)
    empty = jax.jit(lambda: sampler.empty(frame(0, 0), np.zeros(2, np.int32)))()
    sample = jax.jit(lambda replay: sampler.sample(replay, jax.random.key(0), DRAWS, np.int32(0)))
    return empty, jax.jit(lambda replay, block: sampler.add(replay, block)), sample


def by_position(batch):
    """One example of the batch for each (row, env) in it."""
    batch = jax.device_get(batch)
    positions, firsts = np.unique(batch.window.extras, axis=0, return_index=True)
    return {
        (int(row), int(env)): jax.tree.map(lambda leaf, first=first: leaf[first], batch)
        for (row, env), first in zip(positions, firsts, strict=True)
    }


def frame(name, age):
    """Every field follows from the name. Name 0 is the padding of zeros."""
    return Observation(
        vector=np.float32([name, -name]),
        codes=np.int32([3 * name]),
        images=(np.uint8(name * np.arange(1, 5).reshape(2, 2, 1) % 251),),
        mask=np.array([name >> bit & 1 for bit in range(4)], bool),
        age=np.int32(age),
    )


def stack(episode, stacking):
    """What an agent should see after the frames of `episode`."""
    padded = [episode[0] if stacking.repeat else 0] * stacking.depth + episode
    frames = batched([frame(name, 0) for name in padded[-stacking.depth :]])
    return frames._replace(mask=frames.mask[-1], age=np.int32(len(episode) - 1))


def batched(records):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *records)


def assert_same(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs), f"{found} is not {expected}"


@dataclass
class Step:
    episode: list[int]  # the names of its frames so far, this step's successor last
    action: int
    reward: float
    ending: str  # "." continues, "T" terminates, "X" truncates


class History:
    def __init__(self, envs):
        self._names = itertools.count(1)
        self.episodes = [[next(self._names)] for _ in range(envs)]
        self.steps = [[] for _ in range(envs)]

    @property
    def rows(self):
        return len(self.steps[0])

    def frames(self):
        return batched([frame(episode[-1], len(episode) - 1) for episode in self.episodes])

    def play(self, block):
        """The transitions for rows of endings, one letter for each environment."""
        return batched([batched([self._step(env, ending) for env, ending in enumerate(row)]) for row in block])

    def cut(self, which):
        for env in np.flatnonzero(which):
            if self.rows and self.steps[env][-1].ending == ".":
                self.steps[env][-1].ending = "X"
            self.episodes[env] = [next(self._names)]

    def window(self, row, env, n_step):
        steps = []
        for index in range(row, row + n_step):
            steps.append(self.steps[env][index])
            if steps[-1].ending != ".":
                break
        return steps

    def assert_window(self, window, row, env, layout):
        steps = self.window(row, env, layout.n_step)
        assert_same(window.observation, stack(steps[0].episode[:-1], layout.stacking))
        assert window.action == steps[0].action
        assert window.length == len(steps)
        assert window.rewards.tolist() == [step.reward for step in steps] + [0] * (layout.n_step - len(steps))
        assert window.terminated == (steps[-1].ending == "T")
        if not window.terminated:
            assert_same(window.next_observation, stack(steps[-1].episode, layout.stacking))

    def _step(self, env, ending):
        before, name, position = self.episodes[env], next(self._names), np.int32([len(self.steps[env]), env])
        step = Step([*before, name], name % 4, name + 0.5, ending)
        self.steps[env].append(step)
        self.episodes[env] = step.episode if ending == "." else [next(self._names)]
        return Transition(
            frame(before[-1], len(before) - 1),
            np.int32(step.action),
            np.float32(step.reward),
            np.bool_(ending == "T"),
            np.bool_(ending == "X"),
            frame(name, len(before)),
            position,
        )


LAYOUTS = [
    Layout(6, 1, 1, 1, Stacking()),
    Layout(9, 3, 3, 3, Stacking(3)),
    Layout(10, 2, 2, 4, Stacking(4, repeat=True)),
    Layout(8, 2, 4, 1, Stacking(), prioritized=True),
    Layout(9, 3, 1, 3, Stacking(3, repeat=True), prioritized=True),
    Layout(9, 2, 3, 2, Stacking(4), prioritized=True),
]
