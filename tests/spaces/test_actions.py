import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from envs.toy_tasks import spaces_for
from gymnasium.spaces import Discrete, MultiDiscrete

from reverie.spaces.actions import Mismatch

PAIRS = MultiDiscrete([2, 3], start=[5, -1], dtype=np.int16)


def actions_of(space):
    return spaces_for(Discrete(1), space).actions


def test_discrete_actions_count_from_their_start():
    actions = actions_of(Discrete(3, start=-7))
    assert [actions.decode(index) for index in range(actions.count)] == [-7, -6, -5]


@pytest.mark.parametrize("xp", [np, jnp])
def test_multi_discrete_actions_are_every_combination_in_order(xp):
    decoded = actions_of(PAIRS).decode(xp.arange(6), xp)
    assert list(map(tuple, decoded.tolist())) == list(itertools.product([5, 6], [-1, 0, 1]))


@pytest.mark.parametrize("space", [PAIRS, MultiDiscrete([[2, 2], [3, 1]])])
def test_each_decoded_action_belongs_to_its_space(space):
    actions = actions_of(space)
    decoded = [actions.decode(index) for index in range(actions.count)]
    assert all(action in space for action in decoded)
    assert len({action.tobytes() for action in decoded}) == np.prod(space.nvec)


@pytest.mark.parametrize("given", [[1, 0, 1], (True, False, True), np.array([1, 0, 1], np.int8), [1.0, 0.0, 1.0]])
def test_a_mask_may_have_any_numeric_type(given):
    np.testing.assert_array_equal(actions_of(Discrete(3)).read_mask(given), [True, False, True], strict=True)


@pytest.mark.parametrize(
    "given",
    [([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [0, 0, 0, 1, 0, 1], np.array([[0, 0, 0], [1, 0, 1]])],
    ids=["apart", "joined", "combinations", "table"],
)
def test_a_multi_discrete_mask_may_be_per_dimension_or_per_combination(given):
    assert np.flatnonzero(actions_of(PAIRS).read_mask(given)).tolist() == [3, 5]


def test_a_mask_outlives_the_buffer_that_it_came_from():
    buffer = np.array([True, False])
    mask = actions_of(Discrete(2)).read_mask(buffer)
    buffer[:] = False
    assert mask.tolist() == [True, False]


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (Discrete(3), [1, 0], "2 flags for 3 actions"),
        (PAIRS, [], "0 flags for 6 actions"),
        (PAIRS, ([1, 1], [1, 1]), "4 flags for 6 actions"),
        (Discrete(3), [0, 1, 2], "Give 1 for each allowed"),
        (Discrete(3), [0, -np.inf, 0], "Give 1 for each allowed"),
        (Discrete(3), {0, 2}, "Give 1 for each allowed"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(space, given, message):
    with pytest.raises(Mismatch, match=message):
        actions_of(space).read_mask(given)
