"""The kernels whose plain versions live with the optimiser, the replay and the distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_builds import assert_agree, normals, spoilt, with_gradients, with_kernels

from reverie.agents.config import AgentConfig, OptimiserConfig
from reverie.agents.optimiser import Optimiser
from reverie.agents.value.distributions import Backup, Histogram
from reverie.config.fields import Schedule
from reverie.replay import trees

SHAPES = ((3, 23), (), (131,), (2, 1, 2))


def adam(**settings):
    return Optimiser(OptimiserConfig(learning_rate=Schedule.constant(0.1), **settings))


def three_steps(optimiser):
    def run(weights, gradients):
        state, norms = optimiser.init(weights), []
        for scale in (1, -0.01, 3):
            weights, state, norm = optimiser.step(weights, [scale * own for own in gradients], state, jnp.int32(0))
            norms.append(norm)
        return weights, state, norms

    return run


@pytest.mark.parametrize(("max_norm", "max_value"), [(None, None), (2.0, 0.1)])
def test_adam_steps_as_optax_does(max_norm, max_value):
    arguments = list(normals(*SHAPES)), list(normals(*SHAPES, seed=1))
    still = arguments[0], [np.zeros_like(own) for own in arguments[1]]
    optimiser = adam(max_norm=max_norm, max_value=max_value, epsilon=1e-3)
    assert_agree(three_steps(optimiser), arguments, still, *spoilt(arguments), tolerance=1e-4)


def test_seeds_that_start_from_the_same_weights_step_apart():
    arguments = list(normals((5, 3))), list(normals((3, 5, 3), seed=1))
    assert_agree(jax.vmap(three_steps(adam(max_norm=1.0)), (None, 0)), arguments, tolerance=1e-4)


def test_adams_count_stops_at_the_largest_integer():
    optimiser, weights = adam(), list(normals(3))
    state = optimiser.init(weights)._replace(count=np.int32(2**31 - 1))
    assert_agree(lambda *own: optimiser.step(*own, jnp.int32(0)), (weights, weights, state))


@pytest.mark.parametrize(("leaves", "count"), [(1, 1), (7, 3), (100, 19), (5000, 70)])
def test_a_sum_tree_is_filled_and_searched_as_the_plain_one(leaves, count):
    random = np.random.default_rng(leaves)
    index = random.integers(leaves, size=(2, count), dtype=np.int32)
    # Whole masses, of which some are zero, so that no rounding can move a draw.
    masses = np.float32(index % 5 + (index == index[:, :1]))
    fractions = np.float32([0, 1, *random.integers(64, size=count) / 64])

    def fill_and_find(index, masses):
        tree = trees.assign_sums(trees.build(leaves, 0), index, masses)
        return tree, trees.find(tree, fractions)

    assert_agree(jax.vmap(fill_and_find), (index, masses), tolerance=0)


def test_a_tree_with_a_nan_or_a_stray_index_is_never_left():
    def fill_and_find(index, masses, fractions):
        tree = trees.assign_sums(trees.build(100, 0), index, masses)
        return tree[0].sum(), trees.find(tree, fractions)[0]

    arguments = np.int32([3, 99, 100, -1, 2**31 - 1]), np.ones(5, np.float32), np.float32([0, 0.5, 1])
    for program in with_kernels(fill_and_find, *arguments):
        total, found = program(*arguments)
        assert total == 2 and found.tolist() == [3, 99, 99]
        for bad in (np.nan, np.inf, -np.inf):
            total, found = program(arguments[0], np.float32([1, bad, 1, 1, 1]), arguments[2])
            assert not np.isfinite(total) and set(found.tolist()) <= {0, 3, 99}


@pytest.mark.parametrize("atoms", [2, 16, 51])
def test_the_mean_of_a_histogram_is_the_plain_one(atoms):
    mean, support = Histogram(AgentConfig(atoms=atoms)).mean, np.float32([-3, 7])
    [logits] = normals((3, 2, atoms))
    assert_agree(mean, (logits, support), (100 * logits, support), *spoilt((logits, support)))


def test_it_has_derivatives_in_both_modes():
    mean, arguments = Histogram(AgentConfig(atoms=11)).mean, (*normals((3, 11)), np.float32([-3, 7]))
    assert_agree(lambda *own: (with_gradients(mean)(*own), jax.jvp(mean, own, own)), arguments)


@pytest.mark.parametrize(("atoms", "actions", "has_bonus"), [(2, 1, False), (51, 3, False), (19, 3, True)])
def test_the_target_of_a_histogram_is_the_plain_one(atoms, actions, has_bonus):
    logits, bonus, policy = normals((5, actions, atoms), (5, actions), (5, actions))
    policy = np.float32(np.abs(policy) / np.abs(policy).sum(axis=1, keepdims=True))
    policy[2] = np.arange(actions) == 0
    rewards, discounts = np.float32([0.3, 50, -1.1, -50, 9]), np.float32([0.9, 0.9, 0.5, 0, 0])
    arguments = Backup(rewards, discounts, policy, bonus if has_bonus else None), logits
    supports = np.float32([-3, 7]), np.float32([-4, 9])

    @jax.vmap
    def target(backup, logits):
        found = Histogram(AgentConfig(atoms=atoms)).target(backup, logits, *supports)
        # XLA's clipping may drop a NaN reward from the masses, which the kernel does not. Both have it in the mean.
        return found._replace(atoms=jnp.where(jnp.isnan(found.mean), jnp.nan, found.atoms))

    possible = (case for case in spoilt(arguments) if not np.isinf(case[0].policy).any())
    assert_agree(target, arguments, *possible)
