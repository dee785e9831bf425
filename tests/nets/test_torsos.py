import jax
import numpy as np
import pytest

from reverie.nets.config import NetConfig
from reverie.nets.torsos import build_torso
from reverie.spaces.actions import Actions
from reverie.spaces.data import Observation
from reverie.spaces.observations import Part, Spaces


def torso_for(part, depth, key, **net):
    return build_torso(Spaces((part,), Actions((2,), (0,))), depth, NetConfig(hidden=(8,), **net), key)


def features(part, depth, observation, **net):
    return np.asarray(jax.jit(lambda key: torso_for(part, depth, key, **net)[0](observation))(jax.random.key(0)))


@pytest.mark.parametrize(
    ("shape", "depth", "expected"),
    [pytest.param((84, 84, 1), 4, 3136, id="Nature"), pytest.param((10, 10, 4), 1, 1024, id="MinAtar")],
)
def test_published_torsos_have_their_number_of_features(shape, depth, expected):
    part = Part((), shape, "image", channel_axes=(2,))
    blank = jax.eval_shape(lambda key: jax.numpy.zeros(torso_for(part, depth, key)[1]), jax.random.key(0))
    assert blank.shape == (expected,)


def test_each_code_of_each_frame_is_one_hot():
    part = Part((), (2,), "codes", "int32", sizes=(2, 3), starts=(0, 0))
    observation = Observation(None, np.int32([[[1, 0], [0, 2]]]), (), None, np.float32([0]))
    np.testing.assert_array_equal(features(part, 2, observation), [[0, 1, 1, 0, 0, 1, 0, 0, 0, 1]])


def test_embedded_codes_tell_positions_apart():
    part = Part((), (2,), "codes", "int32", sizes=(5000, 5000), starts=(0, 0))
    codes = np.int32([[[7, 4999]], [[4999, 7]], [[7, 4999]]])
    first, swapped, again = features(part, 1, Observation(None, codes, (), None, np.zeros(3, np.float32)))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - swapped).max() > 0.1


@pytest.mark.parametrize(("elapsed_steps", "expected"), [(False, [1, 2, 3, 4]), (True, [1, 2, 3, 4, 9])])
def test_elapsed_steps_follow_the_stacked_vector(elapsed_steps, expected):
    observation = Observation(np.float32([[[1, 2], [3, 4]]]), None, (), None, np.float32([9]))
    found = features(Part((), (2,), "vector"), 2, observation, elapsed_steps=elapsed_steps)
    np.testing.assert_array_equal(found, [expected])
