import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from structured_tasks import read

from reverie.errors import InputError
from reverie.spaces.actions import Mismatch
from reverie.spaces.observations import Spaces
from reverie.spaces.structure import with_structure
from reverie.spaces.summary import reading_lines


def box(*shape):
    return Box(-np.inf, np.inf, shape)


@pytest.mark.parametrize(
    ("observations", "actions", "grid", "others", "is_board"),
    [
        (box(20, 4), Discrete(20), (20,), 0, False),
        (box(3, 20), Discrete(20), (20,), 0, False),
        (box(4, 20, 3), Discrete(22), (20,), 2, False),
        (Dict(weight=box(9), value=box(9), room=box(1)), Discrete(10), (9,), 1, False),
        (Dict(minutes=box(12, 8), weight=box(12), busy=box(8)), Discrete(96), (12, 8), 0, False),
        (Dict(jobs=box(100, 3), machines=box(50, 2)), MultiDiscrete([100, 50]), (100, 50), 0, False),
        (Box(-1, 1, (3, 3), np.int8), Discrete(9), (3, 3), 0, True),
        (Box(0, 1, (2, 8, 8), np.uint8), Discrete(65), (8, 8), 1, True),
        (MultiDiscrete(np.full((5, 6), 3)), MultiDiscrete([5, 6]), (5, 6), 0, True),
    ],
)
def test_rows_for_the_actions_are_found(observations, actions, grid, others, is_board):
    spaces = read(observations, actions)
    assert (spaces.candidates.grid, spaces.candidates.others, spaces.candidates.is_board) == (grid, others, is_board)
    assert Spaces.from_json(json.loads(json.dumps(dataclasses.asdict(spaces)))) == spaces
    assert "one network scores each" in reading_lines(spaces)[-2]
    assert spaces.actions.count > 4096 or read(observations, actions, candidates="off").candidates is None


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (box(8), Discrete(8)),
        (box(4, 3), Discrete(4)),
        (MultiDiscrete(np.full((7, 7, 3), 9)), Discrete(7)),
        (box(5, 5), Discrete(5)),
        (Box(0, 255, (40, 30, 6), np.uint8), Discrete(6)),
        (Dict(history=box(6), stock=box(2)), Discrete(7)),
        (Dict(fields=MultiDiscrete([40, 3, 3, 3, 3]), x=box(2)), Discrete(5)),
        (Dict(history=box(10), stock=box(3)), MultiDiscrete([10, 10, 10])),
    ],
)
def test_a_likely_chance_match_needs_asking_for(observations, actions):
    assert read(observations, actions).candidates is None
    assert read(observations, actions, candidates="on").candidates is not None


@pytest.mark.parametrize("observations", [box(1000, 4), box(1000, 1000)])
def test_a_huge_grid_is_factored(observations):
    assert read(observations, MultiDiscrete([1000, 1000])).actions.factored
    with pytest.raises(InputError, match="16,384 cells"):
        read(observations, MultiDiscrete([1000, 1000]), candidates="on")


def test_an_entry_that_fits_two_axes_is_read_along_both():
    spans = read(Dict(cost=box(6, 6), load=box(6)), Discrete(36)).candidates.spans
    assert [(span.part, span.covers) for span in spans] == [(0, (0, 1)), (1, (0,)), (1, (1,))]


@pytest.mark.parametrize(
    ("actions", "is_factored"),
    [
        (MultiDiscrete([5] * 3), False),
        (MultiDiscrete([5] * 4), True),
        (MultiDiscrete([30, 30]), False),
        (MultiDiscrete([70, 70]), True),
        (MultiBinary(2000), True),
        (Discrete(5000), False),
    ],
)
def test_few_combinations_stay_joint(actions, is_factored):
    assert read(box(3), actions).actions.factored == is_factored


@pytest.mark.parametrize(("mask", "is_factored"), [(np.ones(625), False), (np.ones(20), True), (None, False)])
def test_only_a_mask_for_each_factor_lets_them_be_factored(mask, is_factored):
    spaces = read(box(3), MultiDiscrete([5] * 4), factored="off")
    masked = dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, masked=True))
    assert with_structure(masked, "auto", "auto", mask).actions.factored == is_factored


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (Box(-1, 1, (2,)), {}, "continuous.*env.action_bins 5"),
        (box(2), {"bins": 3}, "unbounded.*finite bounds"),
        (MultiDiscrete([5] * 12), {"factored": "off"}, "244,140,625 combinations.*not Munchausen"),
        (Discrete(4), {"factored": "on"}, "only one"),
        (Discrete(40), {"candidates": "on"}, "no entry of the observation has a row"),
    ],
)
def test_what_cannot_be_done_is_refused(actions, settings, message):
    with pytest.raises(InputError, match=message):
        read(box(3), actions, **settings)


@pytest.mark.parametrize("factored", ["on", "off"])
def test_bins_run_from_bound_to_bound_beside_discrete_entries(factored):
    space = Tuple([Box(np.float32([0.1, -2]), np.float32([0.3, 6])), Dict(gear=Discrete(2, start=-1))])
    actions = read(box(3), space, factored=factored, bins=3).actions
    code = [2, 4, 6] if actions.factored else 2 * 6 + 1 * 2 + 0
    push, rest = actions.decode(code)
    assert space.contains((push, rest)) and push.tolist() == [np.float32(0.3), 2] and rest == {"gear": -1}
    np.testing.assert_allclose(actions.choices(jnp.array([code, code]), jnp), [[0.3, 2, -1]] * 2, rtol=1e-6)
    assert actions.code((push, rest)) == code


def test_a_single_number_is_divided_too():
    actions = read(box(3), Box(0, 1, ()), bins=5).actions
    assert [actions.decode(code) for code in range(5)] == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    "given", [([0, 1], [1, 0, 1], None), [0, 1, 1, 0, 1, 1, 1], np.array([[0, 1, 0], [1, 0, 1], [1, 1, 0]])]
)
def test_a_factored_mask_has_a_flag_for_each_choice(given):
    actions = read(box(3), MultiDiscrete([2, 3, 2]), factored="on").actions
    mask = actions.read_mask(given)
    assert mask.tolist() == [0, 1, 1, 0, 1, 1, 1] and actions.pick(mask) == [1, 2, 5]
    with pytest.raises(Mismatch, match=r"12 flags.*each of those 7"):
        actions.read_mask(np.ones(12))


@pytest.mark.parametrize("xp", [np, jnp])
def test_one_factor_without_a_choice_allows_nothing(xp):
    actions = read(box(3), MultiDiscrete([2, 3]), factored="on").actions
    masks = xp.array([[0, 1, 0, 0, 0], [0, 1, 0, 0, 1]], bool)
    assert actions.allows_some(masks, xp).tolist() == [False, True]
    assert actions.never_empty(masks, xp).tolist() == [[0, 1, 1, 1, 1], [0, 1, 0, 0, 1]]
