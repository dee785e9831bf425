import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import run_once

from reverie.errors import InputError
from reverie.nets.attention import Attention, Sizes
from reverie.nets.config import NetConfig
from reverie.nets.dense import key_stream
from reverie.nets.sets import SetTorso, first_positions
from reverie.nets.torsos import build_torso
from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces

KEY = jax.random.key(0)
BOARD = Part((), (3, 4, 2), "codes", "int32", (5, 3) * 12, (0, 0) * 12)
SMALL = {"torso": "set", "set_features": 4, "set_heads": 2, "set_layers": 1, "set_depth": 2, "set_width": 8}


def spaces_of(*parts):
    return Spaces(parts, Actions((2,), (0,)))


def image(side):
    return Part((), (side, side, 3), "image", "uint8", channel_axes=(2,), scaling="pixels")


def test_attention_matches_a_loop_over_heads():
    queries, objects = np.random.default_rng(0).normal(size=(2, 1, 3, 4)).astype(np.float32)

    def run():
        layer = Attention(4, 4, Sizes(2, 1, 8, True, "uniform"), key_stream(KEY))
        return layer, layer(queries.T, objects.T)[0].T

    layer, result = run_once(run)
    query, key, value = layer.query(queries)[0], layer.key(objects)[0], layer.value(objects)[0]
    heads = []
    for own in (slice(0, 2), slice(2, 4)):
        weights = np.exp(query[:, own] @ key[:, own].T / np.sqrt(2))
        heads.append(weights / weights.sum(axis=1, keepdims=True) @ value[:, own])
    assert result[0] == pytest.approx(layer.output(np.hstack(heads)), abs=1e-5)


def test_positions_start_as_distances_from_the_edges():
    assert first_positions(3, 4, 8)[2 * 4 + 1].tolist() == [2, 0, 2, 0, 1, 1, 2, 2]


def test_the_output_ignores_the_order_of_objects_that_keep_their_positions():
    random, spaces = np.random.default_rng(0), spaces_of(BOARD)
    codes, order = random.integers((5, 3), size=(2, 1, 12, 2)), random.permutation(12)

    def run():
        torso = SetTorso(spaces, 1, NetConfig(**SMALL), KEY)
        moved = eqx.tree_at(lambda own: own.objects.positions, torso, torso.objects.positions[order])
        plain, shuffled = (
            spaces.blank((2,))._replace(codes=own.reshape(2, 1, -1)) for own in (codes, codes[:, :, order])
        )
        return torso(plain), moved(shuffled), torso(shuffled)

    plain, both_moved, cells_moved = run_once(run)
    assert both_moved == pytest.approx(plain, abs=1e-6)
    assert np.abs(cells_moved - plain).max() > 1e-4


@pytest.mark.parametrize(
    ("extractor", "part", "objects"),
    [
        *((name, BOARD, 12) for name in ("bow", "linear", "mlp", "raw")),
        ("auto", image(10), 100),
        ("auto", image(20), 9),
        ("auto", image(84), 49),
        ("atari-full", dataclasses.replace(image(84), cropped=True), 1),  # as on Atari
        ("atari-full", image(84), 4),
        ("atari-muzero", image(84), 100),
        ("procgen", image(64), 64),
    ],
)
def test_each_extractor_makes_its_number_of_objects(extractor, part, objects):
    config = NetConfig(**SMALL, extractor=extractor, hidden=(6, 5))
    torso, features = eqx.filter_eval_shape(build_torso, spaces_of(part), 2, config, KEY)
    assert torso.objects.positions.shape == (objects, 8) and features == 6


def test_what_lies_outside_the_grid_counts_and_a_frozen_extractor_gets_no_gradient():
    spaces = spaces_of(Part(("a",), (), "codes", "int32", (4,), (0,)), BOARD, Part(("b",), (2,), "vector"))
    blank = spaces.blank((1, 1))._replace(age=np.zeros(1, np.float32))

    def run():
        torso = SetTorso(spaces, 1, NetConfig(**SMALL, freeze_extractor=True), KEY)
        others = (
            blank._replace(codes=jnp.asarray(blank.codes).at[..., 0].set(3)),
            blank._replace(vector=blank.vector + 1),
        )
        return [torso(own) for own in (blank, *others)], jax.grad(lambda own: own(blank).sum())(torso).objects

    (plain, *changed), slopes = run_once(run)
    assert all(np.abs(own - plain).max() > 1e-5 for own in changed)
    assert not slopes.extractor.table.any() and slopes.positions.any()


@pytest.mark.parametrize(
    ("part", "settings", "message"),
    [
        (Part((), (4,), "vector"), {}, "reads one grid"),
        (BOARD, {"set_heads": 5}, "does not divide"),
        (BOARD, {"extractor": "atari"}, "does not fit"),
        (image(10), {"extractor": "bow"}, "holds numbers"),
        (image(84), {"extractor": "linear"}, "7,056 objects"),
    ],
)
def test_what_cannot_work_is_refused(part, settings, message):
    with pytest.raises(InputError, match=message):
        eqx.filter_eval_shape(build_torso, spaces_of(part), 1, NetConfig(**SMALL | settings), KEY)
