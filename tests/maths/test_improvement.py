import jax
import numpy as np
import pytest

from reverie.maths.improvement import cmpo, kl_divergence, log_policy, policy_gradient_loss

POLICY, ADVANTAGES = np.float32([0.1, 0.2, 0.3, 0.4]), np.float32([1.25, 0.25, -0.25, -2.75])


def test_the_cmpo_policy_and_the_gradient_towards_it():
    target = cmpo(POLICY, ADVANTAGES, 1.0)
    np.testing.assert_allclose(target, [0.298901, 0.282382, 0.256910, 0.161807], atol=1e-5)
    kl, slope = jax.value_and_grad(lambda logits: kl_divergence(target, log_policy(logits, None)))(np.zeros(4))
    np.testing.assert_allclose([kl, *slope], [0.024402, *(0.25 - target)], atol=1e-5)


def test_it_moves_at_most_tanh_of_half_the_clip():
    priors = np.linspace(0, 1, 1001)[:, None] * [1, -1] + [0, 1]
    moved = np.abs(cmpo(priors, np.array([99.0, -99.0]), 1.0) - priors)[:, 0]
    assert moved.max() == pytest.approx(0.462117, abs=1e-5)


def test_the_divergence_stays_finite_with_extreme_logits_and_forbidden_actions():
    found = kl_divergence(
        np.float32([0.5, 0.5, 0]), log_policy(np.float32([0, -400, 9]), np.array([True, True, False]))
    )
    assert found == pytest.approx(200 - np.log(2))


@pytest.mark.parametrize(
    ("behaviour", "clips_gradient", "expected"),
    [
        (0.5, False, [0.12, 0.24, -0.84, 0.48]),
        (0.5, True, [0.12, 0.24, -0.84, 0.48]),
        (0.1, False, [0.2, 0.4, -1.4, 0.8]),
        (0.1, True, [0, 0, 0, 0]),
    ],
)
def test_the_policy_gradient(behaviour, clips_gradient, expected):
    def loss(logits):
        return policy_gradient_loss(log_policy(logits, None)[2], behaviour, 2.0, clips_gradient)

    np.testing.assert_allclose(jax.grad(loss)(np.log(POLICY)), expected, atol=1e-5)
