import dataclasses
import json

import numpy as np
import pytest
from envs.toy_tasks import spaces_for
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from reverie.spaces.actions import Mismatch
from reverie.spaces.observations import Spaces

NESTED = Dict(
    arm=Tuple([Box(-1, 1, (2,), np.float64), Discrete(3, start=-1)]),
    camera=Box(0, 255, (2, 5, 6), np.uint8),
    panel=Dict(dials=MultiDiscrete([4, 5], start=[10, 0]), lamps=MultiBinary(2)),
)
CAMERA = np.arange(60, dtype=np.uint8).reshape(2, 5, 6)
SHOWN = {"panel": {"lamps": [1, 0], "dials": [12, 4]}, "camera": CAMERA, "arm": ([0.5, -0.25], -1)}


def encode(space, observation):
    return spaces_for(space).encode(observation, None, 0)


def test_a_nested_observation_is_sorted_into_numbers_codes_and_images():
    frame = encode(NESTED, SHOWN)
    assert (frame.vector.tolist(), frame.vector.dtype) == ([0.5, -0.25, 1, 0], np.float32)
    assert (frame.codes.tolist(), frame.codes.dtype) == ([0, 2, 4], np.int32)
    np.testing.assert_array_equal(frame.images[0], np.dstack([CAMERA[0], CAMERA[1]]), strict=True)


def test_a_batch_is_encoded_like_its_members():
    spaces = spaces_for(NESTED)
    batch = {
        "arm": ([[0, 0], [0.5, -0.25]], [1, -1]),
        "camera": np.stack([CAMERA * 0, CAMERA]),
        "panel": {"dials": [[10, 0], [12, 4]], "lamps": [[0, 0], [1, 0]]},
    }
    frames, alone = spaces.encode(batch, None, np.zeros(2), (2,)), encode(NESTED, SHOWN)
    assert frames.codes.tolist() == [[2, 0, 0], alone.codes.tolist()]
    np.testing.assert_array_equal(frames.vector[1], alone.vector)
    np.testing.assert_array_equal(frames.images[0][1], alone.images[0])


def test_stacked_colour_frames_become_channels():
    stack = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
    (image,) = encode(Box(0, 255, stack.shape, np.uint8), stack).images
    np.testing.assert_array_equal(image, np.concatenate(list(stack), axis=-1))


@pytest.mark.parametrize("space", [Box(0, 9, (3,)), Box(0, 255, (4, 4, 1), np.uint8), MultiDiscrete([9, 9])])
def test_a_frame_outlives_the_buffer_that_it_came_from(space):
    buffer = np.ones(space.shape, space.dtype)
    frame = encode(space, buffer)
    buffer[:] = 7
    (kept,) = (array for array in (frame.vector, frame.codes, *frame.images) if array is not None)
    assert (kept == 1).all()


def test_numbers_outside_their_bounds_are_kept():
    assert encode(Box(0, 1, (2,)), [-40, 300.5]).vector.tolist() == [-40, 300.5]


def test_pixels_outside_a_byte_are_clipped_and_never_wrap():
    (image,) = encode(Box(0, 255, (4, 4, 3), np.uint8), np.tile([-3, 100, 260], (4, 4, 1))).images
    assert image[0, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize(("shape", "given"), [((), np.array([2.0])), ((1,), 2.0), ((), 2)])
def test_one_number_may_come_with_or_without_an_axis(shape, given):
    assert encode(Box(0, 9, shape), given).vector.tolist() == [2]


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (Box(0, 1, (3,)), np.zeros(4), r"shape \(4,\), but observation_space says \(3,\)"),
        (Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (Box(0, 1, (2,)), [-np.inf, 0], "infinity"),
        (Box(0, 1, (2,), np.float64), [1e300, 0], "above 1e18"),
        (Box(0, 1, (2,)), None, "not numeric"),
        (Box(0, 1, (2,)), [[1], [1, 2]], "not numeric"),
        (Box(0, 255, (4, 4, 1), np.uint8), np.full((4, 4, 1), 0.5), "fractions.*float32"),
        (Discrete(3, start=1), 0, "outside its categories"),
        (Discrete(3, start=1), 4, "outside its categories"),
        (NESTED, SHOWN | {"panel": {"dials": [12, 4]}}, r"no observation\['panel'\]\['lamps'\]"),
    ],
)
def test_a_misfit_is_explained(space, given, message):
    with pytest.raises(Mismatch, match=message):
        encode(space, given)


def test_blank_frames_hold_valid_codes():
    blank = spaces_for(NESTED).blank((2,))
    assert blank.codes.tolist() == [[0, 0, 0]] * 2
    assert blank.images[0].shape == (2, 5, 6, 2)


def test_spaces_survive_json():
    spaces = spaces_for(NESTED, MultiDiscrete([2, 3], start=[1, -1]))
    assert Spaces.from_json(json.loads(json.dumps(dataclasses.asdict(spaces)))) == spaces
