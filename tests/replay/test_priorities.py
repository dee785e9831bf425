import jax
import numpy as np
import pytest

from reverie.replay.config import ReplayConfig
from reverie.replay.priorities import Priorities

MASSES = np.float32([1, 2, 3, 4])


def batches(size, stratified, scale="batch"):
    def run(key):
        config = ReplayConfig(importance_scale=scale, stratified=stratified)
        priorities = Priorities.empty(4, config).rewrite(np.arange(4), MASSES)
        keys = jax.random.split(key, 5000)
        return jax.vmap(lambda key: priorities.sample(key, size, 4, np.float32(0.4), config))(keys)

    return jax.device_get(jax.jit(run)(jax.random.key(0)))


@pytest.mark.parametrize(("scale", "expected"), [("batch", (1, 0.850283)), ("buffer", (0.757858, 0.644394))])
def test_weights_are_divided_by_the_largest_in_the_batch_or_the_buffer(scale, expected):
    slots, weights = batches(2, stratified=False, scale=scale)
    middle_pair = weights[(slots == [1, 2]).all(axis=1)]
    np.testing.assert_allclose(middle_pair[0], expected, atol=1e-5)


def test_stratified_draws_fall_once_in_each_slice_of_the_total():
    slots, _ = batches(2, stratified=True)
    shares = [np.bincount(column, minlength=4) / len(slots) for column in slots.T]
    np.testing.assert_allclose(shares, [[0.2, 0.4, 0.4, 0], [0, 0, 0.2, 0.8]], atol=0.025)


def test_independent_draws_follow_the_masses_and_ignore_each_other():
    slots, _ = batches(2, stratified=False)
    joint = np.bincount(4 * slots[:, 0] + slots[:, 1]).reshape(4, 4) / len(slots)
    np.testing.assert_allclose(joint, np.outer(MASSES, MASSES) / 100, atol=0.02)
