import contextlib

import gymnasium
import numpy as np
import pytest
from envs.toy_tasks import Counter, Licensed
from made_envs import source_of

from reverie import InputError
from reverie.envs.config import EnvConfig


class OldReset(Counter):
    def reset(self):
        return np.zeros(2)


class BareReset(Counter):
    def reset(self, seed=None, options=None):
        return np.zeros(2)


class WideReset(Counter):
    def reset(self, seed=None, options=None):
        return np.zeros(3), {}


class Stuck(Counter):
    def reset(self, seed=None, options=None):
        return np.zeros(2), {"action_mask": [0, 0]}


def old_step(shown, reward, terminated, truncated, info):
    return shown, reward, terminated, info


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (OldReset, r"takes no seed.*old Gym API.*reset\(self, \*, seed=None, options=None\)"),
        (BareReset, r"no info dict.*old Gym API.*return \(observation, info\)"),
        (WideReset, r"shape \(3,\), but observation_space says \(2,\)\. Make the two agree"),
        (Stuck, "allows nothing. End the episode"),
    ],
)
def test_a_faulty_reset_is_named_with_its_fix(factory, message):
    with pytest.raises(InputError, match=rf"^reset\(\), at step 0 of a trial episode, .*{message}"):
        source_of(EnvConfig(), factory)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (old_step, r"4 value.*old Gym API\. Return \(observation, reward, terminated, truncated, info\)"),
        (lambda *_: None, "1 value"),
        (lambda shown, *rest: (shown[:1], *rest), r"shape \(1,\).*Make the two agree"),
        (lambda shown, *rest: (shown * np.nan, *rest), "NaN.*division by zero"),
        (lambda shown, _, *rest: (shown, np.float32("nan"), *rest), "reward of nan. Keep rewards finite"),
        (lambda shown, _, *rest: (shown, [1, [2]], *rest), "as its reward. Give one number"),
        (lambda *result: (*result[:4], {"action_mask": [1, 1]}), r"first reset\(\) gave none. Give it in both"),
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_step_is_named_with_its_fix(spoil, message):
    with pytest.raises(InputError, match=rf"^step\(\), at step 1 of a trial episode, .*{message}"):
        source_of(EnvConfig(), lambda: Counter(spoil))


def test_the_old_api_is_recognised_under_a_wrapper():
    with pytest.raises(InputError, match="old Gym API"):
        source_of(EnvConfig(), lambda: gymnasium.wrappers.TimeLimit(Counter(old_step), 9))


def test_the_old_reset_is_recognised_under_a_wrapper():
    with pytest.raises(InputError, match=r"takes no seed.*old Gym API"):
        source_of(EnvConfig(), lambda: gymnasium.wrappers.TimeLimit(OldReset(), 9))


@pytest.mark.parametrize("call", ["reset", "step"])
@pytest.mark.parametrize("error", [TypeError("no 'seed' in the silo"), ValueError("expected 5, got 4")], ids=repr)
def test_an_environments_own_error_is_not_taken_for_the_old_api(call, error):
    def fail(*_, **__):
        raise error

    env = Counter()
    setattr(env, call, fail)
    with pytest.raises(InputError, match=rf"{error}\. Fix that in the environment\.$"):
        source_of(EnvConfig(), lambda: gymnasium.wrappers.TimeLimit(env, 9))


def test_a_refused_second_instance_gets_advice():
    with contextlib.closing(source_of(EnvConfig(), Licensed)) as source:
        source.instances(1)
        with pytest.raises(InputError, match=r"licence is in use.*eval\.episodes 0"):
            source.instances(1)
    assert not Licensed.open_instances


@pytest.mark.parametrize(
    ("settings", "is_native"),
    [
        ({"id": "CartPole-v1"}, True),
        ({"id": "CartPole"}, True),
        ({"id": "CartPole-v1", "kwargs": {"sutton_barto_reward": True}}, False),
        ({"id": "FrozenLake-v1"}, False),
    ],
)
def test_a_jax_version_stands_in_only_for_the_unchanged_task(settings, is_native):
    with contextlib.closing(source_of(EnvConfig(**settings))) as source:
        assert (source.native is not None) == is_native
