import re

import gymnasium
import numpy as np
import pytest

from reverie.cli.main import run
from reverie.envs import inspection


class Walk(gymnasium.Env):
    """Sound, but for the flaw that is named."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,)), gymnasium.spaces.Discrete(3)

    def __init__(self, flaw=""):
        self.flaw, self.lived = flaw, 0

    def action_masks(self):
        return np.array([True, True, False])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def show(self):
        readings = (np.random.default_rng() if self.flaw == "unseeded" else self.np_random).normal(size=3)
        readings[1] = {"stuck": 7, "calendar": self.lived}.get(self.flaw, readings[1])
        if self.lived == 250:
            readings[2] = {"wild reading": -9999, "diverging": np.nan}.get(self.flaw, readings[2])
        return np.float32(readings * (self.flaw != "blind"))

    def step(self, action):
        assert action != 2
        self.age, self.lived = self.age + 1, self.lived + 1
        reward = {"unpaid": 0, "flat pay": 1, "rare pay": 1e6 * (self.lived % 100 == 0)}.get(self.flaw, action)
        reward = -1e6 if self.flaw == "wild reward" and self.lived == 250 else reward
        return self.show(), reward, self.age == 10 and self.flaw != "endless", False, {}


def checked(capsys, flaw, status=0):
    assert run(["check", f"{__file__}:Walk", "--steps", "400", "--env.kwargs", f"flaw={flaw}"]) == status
    printed = capsys.readouterr()
    return " ".join((printed.err if status else printed.out).split())


@pytest.fixture(autouse=True)
def no_step_is_slow(monkeypatch):
    monkeypatch.setattr(inspection, "SLOW_SECONDS", np.inf)


@pytest.mark.parametrize("flaw", ["none at all", "rare pay"])
def test_a_sound_environment_is_described_and_passes(capsys, flaw):
    printed = checked(capsys, flaw)
    assert "observation: 3 numbers actions: 3, from 0 to 2 mask: from action_masks() limit: none" in printed
    assert "episodes: 40 terminated and 0 truncated, after 10.0 steps" in printed
    assert printed.endswith("Nothing that would hurt learning was found.")


@pytest.mark.parametrize(
    ("flaw", "finding"),
    [
        ("unseeded", "does not repeat under a seed"),
        ("calendar", "carries state from one episode to the next"),
        ("stuck", r"1 of 3 inputs never changed: observation\[1\]\."),
        ("blind", "observation never changes"),
        ("wild reading", r"such as -9999, in observation\[2\]\."),
        ("unpaid", "reward never changes: it is 0"),
        ("flat pay", "reward never changes: it is 1"),
        ("wild reward", r"wild reward of -1e\+06"),
        ("endless", "No episode ended in 400 steps"),
    ],
)
def test_each_flaw_is_the_one_finding(capsys, flaw, finding):
    [found] = checked(capsys, flaw).split("What may hurt:")[1].split(" - ")[1:]
    assert re.search(finding, found)


def test_a_step_that_costs_more_than_the_threshold_is_reported(capsys, monkeypatch):
    monkeypatch.setattr(inspection, "SLOW_SECONDS", 0)
    assert "Steps are slow" in checked(capsys, "none at all")


def test_a_fault_in_a_later_episode_is_bad_input_and_names_its_place(capsys):
    assert re.search(r"at step 10 of random episode 25, .*NaN", checked(capsys, "diverging", status=2))


def test_one_reward_for_every_step_is_fine_where_episodes_differ_in_length(capsys):
    assert run(["check", "CartPole-v1", "--steps", "300"]) == 0
    printed = capsys.readouterr().out
    assert "limit: 500 steps" in printed and "Nothing that would hurt" in printed
