"""Muesli's targets, from a given outlook. There are three steps in each sequence, and three roots."""

import jax
import numpy as np
import pytest
from tiny_agents import run_once

from reverie.agents.config import MuesliConfig
from reverie.agents.muesli.targets import AdvantageScale, Estimates, Targets
from reverie.replay.sequences import Sequences
from reverie.spaces.data import Observation

STEPS = 5
POLICY = np.tile(np.float32([0.1, 0.2, 0.3, 0.4]), (1, STEPS + 1, 1))
ESTIMATES = Estimates(
    POLICY, np.float32([[0.5, 0.5, 0.5, 5, 5, 5]]), np.tile(np.float32([3, 1, 0, -5]), (1, STEPS + 1, 1))
)


def targets_of(terminated, estimates=ESTIMATES, behaviour=POLICY[:, :STEPS], mask=None, **settings):
    """σ stays at 2, unless the settings give a decay."""
    fixed = {"roots": 3, "unroll": 2, "returns": "monte-carlo", "variance_decay": 1.0}
    targets = Targets(MuesliConfig(**fixed | settings), 0.9)
    observation = Observation(None, None, (), mask, None)
    actions, rewards = np.int32([[0, 1, 2, 2, 2]]), np.float32([[1, 0, 2, 0, 0]])
    batch = Sequences(
        observation, actions, rewards, {"behaviour": behaviour}, np.int32([3]), np.array([terminated]), np.array([True])
    )
    scale = targets.start() if "variance_decay" in settings else AdvantageScale(np.float32([4]), np.float32([1]))
    found, scale = run_once(lambda *arguments: targets(*arguments), batch, estimates, scale)
    return found._replace(
        **{
            name: value.squeeze(-3 if value.ndim == 4 else -2)
            for name, value in found._asdict().items()
            if value is not None
        }
    ), scale


def test_after_a_termination_steps_are_absorbing_and_have_no_policy():
    found, _ = targets_of(terminated=True)
    np.testing.assert_allclose(found.value, [[2.62, 1.8, 2], [1.8, 2, 0], [2, 0, 0]], atol=1e-5)
    assert found.reward.tolist() == [[1, 0, 2], [0, 2, 0]] and found.has_value.all()
    assert found.has_policy.tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]
    assert (found.action @ [1, 2, 3, 4]).tolist() == [[1, 2, 3], [2, 3, 0]]
    np.testing.assert_allclose([found.advantage, found.behaviour], [[1.06, 0.65, 0.75], [0.1, 0.2, 0.3]], atol=1e-5)


def test_after_a_truncation_the_last_state_is_bootstrapped_and_the_rest_is_masked():
    found, _ = targets_of(terminated=False)
    assert found.has_value.tolist() == found.has_policy.tolist() == [[1, 1, 1], [1, 1, 1], [1, 1, 0]]
    np.testing.assert_allclose(found.value[found.has_value], [6.265, 5.85, 6.5, 5.85, 6.5, 5, 6.5, 5], atol=1e-5)


@pytest.mark.parametrize(("terminated", "expected"), [(True, [2.822388, 3.105, 2]), (False, [4.467194, 6.9525, 6.5])])
def test_retrace_takes_its_ratios_and_expected_values_from_the_estimates(terminated, expected):
    # Expected values of 1.5, 2.5 and 5 at steps 1 to 3, where the actions taken are worth 2 and 1.
    action_values = np.float32([[[0] * 4, [0, 2, 1, 2], [2, 2, 1, 4], [5] * 4, [5] * 4, [5] * 4]])
    behaviour = np.tile(np.float32([0.25, 0.4, 0.15, 0.2]), (1, STEPS, 1))
    found, _ = targets_of(terminated, ESTIMATES._replace(action_values=action_values), behaviour, returns="retrace")
    np.testing.assert_allclose(found.value[0], expected, atol=1e-5)


def test_the_prior_is_mixed_with_the_uniform_policy_and_the_behaviour():
    found, _ = targets_of(True)
    np.testing.assert_allclose(found.policy[0, 0], [0.299872, 0.282242, 0.256462, 0.161424], atol=1e-5)
    found, _ = targets_of(
        True, behaviour=POLICY[:, :STEPS, ::-1], uniform_mix=0.0, behaviour_mix=0.5, advantage_clip=0.0
    )
    np.testing.assert_allclose(found.policy[0, 0], 0.25, atol=1e-6)


def test_the_uniform_share_skips_forbidden_actions():
    policy = np.broadcast_to(np.float32([0.9, 0, 0.1, 0]), POLICY.shape)
    found, _ = targets_of(True, ESTIMATES._replace(policy=policy), mask=policy > 0, uniform_mix=0.5, advantage_clip=0.0)
    np.testing.assert_allclose(found.policy[0, 0], [0.7, 0, 0.3, 0], atol=1e-6)


def test_each_depth_has_the_target_of_its_own_observed_state():
    changed = jax.tree.map(np.copy, ESTIMATES)
    changed.action_values[0, 2] *= -1
    differs = (targets_of(True)[0].policy != targets_of(True, changed)[0].policy).any(axis=-1)
    assert differs.tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]


def test_the_scale_is_a_debiased_running_mean_square():
    scale, counts = AdvantageScale(np.zeros(1), np.zeros(1)), np.array([[[True, True, False]]])
    for errors, expected in [((1, -3, 99), (0.05, 2.236068)), ((2, 4, 99), (0.1495, 2.740905))]:
        scale = scale.update(np.float32([[errors]]), counts, 0.99)
        np.testing.assert_allclose([*scale.variance, *scale.deviation(1e-12)], expected, atol=1e-5)


def test_each_depth_can_have_its_own_scale():
    _, scale = targets_of(True, variance_per_depth=True, variance_decay=0.5)
    errors = np.array([2.12, 1.3, 1.5])
    np.testing.assert_allclose(scale.deviation(0) ** 2, [np.mean(errors[k:] ** 2) for k in range(3)], rtol=1e-5)
