"""Ordinary environments that look like troublesome ones."""

import contextlib
import random

import gymnasium
import numpy as np
import pytest

from reverie.settings.plan import open_env

EPOCH = 1_700_000_000


class Options(dict):
    __getattr__ = dict.__getitem__


OPTIONS = Options(size=2)


class Clock(gymnasium.Env):
    """It starts at its lower bound, and has a method that gymnax has too."""

    observation_space = gymnasium.spaces.Box(EPOCH, EPOCH + 10**6, (1,), np.int64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.array([EPOCH]), {}

    def step_env(self):
        return np.array([EPOCH + 60])

    def step(self, action):
        return self.step_env(), 0.0, True, False, {}


class OwnGenerator(Clock):
    def __init__(self, make):
        self.generator = make(np.random.randint(2**31))

    def step(self, action):
        return self.step_env(), self.generator.random(), True, False, {}


def first_step(instance, seed):
    frame = instance.reset(seed)
    instance.send(0)
    return frame, instance.receive()


def test_times_are_told_apart_when_the_first_is_the_declared_bound():
    with contextlib.closing(open_env(lambda: OPTIONS.size and Clock(), [])) as source:
        frame, outcome = first_step(source.instances(1)[0], 0)
    assert outcome.frame.vector - frame.vector == 60


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_seeded_from_the_global_one_follows_the_episode_and_not_the_instance(make):
    with contextlib.closing(open_env(lambda: OwnGenerator(make), [])) as source:
        one, other = source.instances(2)
        first, second, again = (first_step(*own)[1].reward for own in [(one, 1), (other, 2), (other, 1)])
    assert first == again != second
