import itertools

import jax
import numpy as np
import pytest
from naive_replay import DRAWS, LAYOUTS, History, by_position, compiled, frame

from reverie.config.fields import Schedule
from reverie.errors import InputError
from reverie.replay.config import ReplayConfig
from reverie.replay.sampler import Sampler
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Observation


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_exactly_the_complete_windows_with_stored_stacks_are_sampled(layout):
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    for _ in range(3 * layout.rows // layout.block_rows):
        replay = add(replay, history.play(["." * layout.envs] * layout.block_rows))
        if history.rows <= layout.n_step:
            continue
        oldest, behind = history.rows - layout.rows, layout.stacking.depth - 1
        valid = {row for row in range(history.rows - layout.n_step) if max(row - behind, 0) >= oldest}
        sampled = set(by_position(sample(replay)))
        if layout.prioritized and oldest <= 0:
            # Priorities clear the way for the cursor already as it nears the end of its first lap.
            valid -= set(range(oldest + behind)) - {row for row, _ in sampled}
        assert sampled == set(itertools.product(valid, range(layout.envs)))


@pytest.mark.parametrize("layout", [LAYOUTS[0], LAYOUTS[1]], ids=str)
def test_uniform_sampling_is_even_after_a_wrap(layout):
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    while history.rows < layout.rows + 2:
        replay = add(replay, history.play(["." * layout.envs] * layout.block_rows))
    _, counts = np.unique(sample(replay).slot, return_counts=True)
    expected = DRAWS / len(counts)
    assert np.abs(counts - expected).max() < 4 * np.sqrt(expected)


def test_a_capacity_too_small_for_one_window_is_refused_with_the_least_that_works():
    with pytest.raises(InputError, match=r"replay\.capacity = 17 .* at least 18"):
        Sampler(ReplayConfig(capacity=17), Stacking(4), 3, 2, 2)


def shares_and_weights(errors, added=0, step=0, **settings):
    """Gives rows 0 to 3 these errors, adds more rows, and measures each row's share of draws and its weight."""
    beta = Schedule(((0, 0.4), (1000, 1.0)))
    base = {"priority_exponent": 0.5, "priority_offset": 1e-6, "importance_exponent": beta, "stratified": True}
    base |= {"importance_scale": "batch", "first_priority": "seen", "priority_cap": None}
    sampler = Sampler(ReplayConfig(capacity=8, prioritized=True, **base | settings), Stacking(), 1, 1, 1)
    history = History(1)
    first, later = (history.play(["."] * count) for count in (5, max(added, 1)))

    def add(replay, rows):
        blocks = jax.tree.map(lambda leaf: leaf[:, None], rows)
        return jax.lax.scan(lambda replay, block: (sampler.add(replay, block), None), replay, blocks)[0]

    def run(key, errors):
        replay = add(sampler.empty(frame(0, 0), np.zeros(2, np.int32)), first)
        batch = sampler.sample(replay, key, 4, np.int32(0))
        for round_errors in errors:
            replay = sampler.reprioritise(replay, batch, round_errors[batch.window.extras[:, 0]])
        return sampler.sample(add(replay, later) if added else replay, key, 4000, np.int32(step))

    batch = jax.jit(run)(jax.random.key(0), np.atleast_2d(np.float32(errors)))
    weights = [example.weight for example in by_position(batch).values()]
    return np.bincount(np.asarray(batch.window.extras)[:, 0]) / 4000, weights


def test_the_exponent_is_applied_once_and_the_newest_slot_counts():
    shares, weights = shares_and_weights([1, 4, 9, 16], importance_scale="buffer")
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.3, 0.4], atol=1e-3)
    np.testing.assert_allclose(weights, [1, 0.757858, 0.644394, 0.574349], atol=1e-5)


def test_by_default_weights_make_every_row_count_as_under_uniform_sampling():
    shares, weights = shares_and_weights([1, 4, 9, 16], step=1000, importance_scale=ReplayConfig().importance_scale)
    np.testing.assert_allclose(shares * weights, 0.25, atol=2e-3)


def test_beta_reaches_one_at_the_step_of_its_last_knot():
    _, weights = shares_and_weights([1, 4, 9, 16], step=1000)
    np.testing.assert_allclose(weights, [1, 1 / 2, 1 / 3, 1 / 4], atol=1e-5)


def test_the_offset_keeps_a_zero_error_in_play_and_the_cap_limits_a_large_one():
    shares, _ = shares_and_weights([0, 3, 8, 1e6], priority_offset=1.0, priority_cap=16.0)
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.3, 0.4], atol=1e-3)


@pytest.mark.parametrize(("first_priority", "mass"), [("seen", 10), ("stored", 4)])
def test_a_new_transition_gets_the_largest_priority(first_priority, mass):
    shares, _ = shares_and_weights([[1, 100, 1, 1], [1, 4, 9, 16]], added=1, first_priority=first_priority)
    np.testing.assert_allclose(shares, np.array([1, 2, 3, 4, mass]) / (10 + mass), atol=1e-3)


def test_a_million_atari_frames_take_at_most_7200_bytes_each():
    sampler = Sampler(ReplayConfig(capacity=10**6), Stacking(4), n_step=1, envs=1, block_rows=20)
    blank = Observation(None, None, (np.zeros((84, 84, 1), np.uint8),), None, np.int32(0))
    leaves = jax.tree.leaves(jax.eval_shape(lambda: sampler.empty(blank)))
    assert 84 * 84 < sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) / 10**6 <= 7200
