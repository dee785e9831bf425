import gymnasium
import numpy as np
import pytest
from envs.toy_tasks import Sampled, spaces_for
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text

from reverie import InputError
from reverie.nets.scaler import Scaler
from reverie.spaces.describe import describe_spaces


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (Box(-1, 1, (), np.float64), 1),
        (Box(0, 1, (5,), bool), 5),
        (Box(-9, 9, (6, 7), np.int64), 42),
        (pixels(128), 128),
        (pixels(3, 3, 2), 18),
        (Box(-np.inf, np.inf, (20, 16)), 320),
        (Box(0, np.tile(np.float32([1, 200]), (30, 10))), 600),
        (MultiBinary([2, 3]), 6),
    ],
)
def test_vectors_and_small_boards_are_flattened(space, size):
    space.seed(0)
    shown = space.sample()
    frame = spaces_for(space).encode(shown, None, 0)
    assert (frame.vector.shape, frame.codes, frame.images) == ((size,), None, ())
    np.testing.assert_array_equal(frame.vector, np.ravel(shown).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("space", "shape", "dtype", "scaling"),
    [
        (pixels(84, 84, 3), (84, 84, 3), "uint8", "pixels"),
        (pixels(4, 84, 84), (84, 84, 4), "uint8", "pixels"),
        (pixels(3, 37, 53), (37, 53, 3), "uint8", "pixels"),
        (pixels(481, 641, 3), (481, 641, 3), "uint8", "pixels"),
        (pixels(4, 21, 16, 3), (21, 16, 12), "uint8", "pixels"),
        (Box(0, 1, (20, 16)), (20, 16, 1), "float32", "running"),
        (Box(0, np.inf, (64, 80)), (64, 80, 1), "float32", "running"),
        (MultiBinary([7, 7, 20]), (7, 7, 20), "uint8", "none"),
        (pixels(17, 19), (17, 19, 1), "uint8", "pixels"),
        (Box(0, 1, (10, 10, 4), bool), (10, 10, 4), "uint8", "none"),
        (MultiBinary([2, 6, 7]), (6, 7, 2), "uint8", "none"),
        (Box(0, 6, (9, 9, 1), np.uint8), (9, 9, 1), "uint8", "running"),
        (Box(0, 1, (1, 20, 30), np.float64), (20, 30, 1), "float32", "running"),
    ],
)
def test_images_get_their_channels_last(space, shape, dtype, scaling):
    space.seed(0)
    spaces, shown = spaces_for(space), space.sample()
    (image,) = spaces.encode(shown, None, 0).images
    assert (image.shape, image.dtype, spaces.images[0].scaling) == (shape, dtype, scaling)
    assert image.sum(dtype=float) == pytest.approx(shown.sum(dtype=float))


@pytest.mark.parametrize(("channels", "shape"), [("auto", (8, 8, 12)), ("first", (8, 8, 12)), ("last", (12, 8, 8))])
def test_the_channel_axis_can_be_set(channels, shape):
    assert spaces_for(Box(0, 1, (12, 8, 8)), channels=channels).images[0].image_shape == shape


def test_only_pixels_are_divided_by_255():
    codes, tiles = MultiDiscrete([200, 200], np.uint8), Box(0, 51, (4, 4, 1), np.uint8)
    spaces = spaces_for(Dict(a=pixels(4, 4, 1), b=tiles, c=codes, d=pixels(2)))
    shown = {key: np.full(part.shape, 51, np.uint8) for key, part in zip("abcd", spaces.parts, strict=True)}
    scaler = Scaler(spaces, normalise=False, elapsed_steps=False)
    scaled = scaler(scaler.start(), spaces.encode(shown, None, np.int32(0)))
    np.testing.assert_allclose(scaled.images[0], 0.2, rtol=1e-6)
    for array in (scaled.images[1], scaled.codes, scaled.vector):
        np.testing.assert_array_equal(array, 51)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (Discrete(2), Box(-1, 1, (1,)), "continuous.*action_bins"),
        (Discrete(2), Text(2), "not supported"),
        (Discrete(2), Dict(move=Discrete(2), force=Box(-1, 1, (1,))), "continuous"),
        (Discrete(2), Box(-np.inf, np.inf, (2,), np.int64), "choices, and each needs a value"),
        (Dict(ids=MultiDiscrete([10**9, 2])), Discrete(2), r"observation space.*observation\['ids'\].*Box"),
        (Dict(note=Text(5), cell=Discrete(2)), Discrete(2), r"observation\['note'\].*FilterObservation"),
        (Box(0, 1, (0,)), Discrete(2), "holds no numbers"),
        (None, Discrete(2), "observation_space is not a Gymnasium space"),
    ],
)
def test_an_unusable_space_is_refused(observations, actions, message):
    with pytest.raises(InputError, match=message):
        describe_spaces(Sampled(observations, actions))


@pytest.mark.parametrize(
    ("wrapper", "arguments", "role"),
    [
        ("ReseedWrapper", {}, "codes"),
        ("FullyObsWrapper", {}, "codes"),
        ("RGBImgPartialObsWrapper", {}, "image"),
        ("RGBImgPartialObsWrapper", {"tile_size": 4}, "image"),
        ("SymbolicObsWrapper", {}, "image"),
    ],
)
def test_minigrid_cells_are_codes_unless_a_wrapper_redraws_them(wrapper, arguments, role):
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = getattr(wrappers, wrapper)(gymnasium.make("MiniGrid-DoorKey-5x5-v0", disable_env_checker=True), **arguments)
    spaces = describe_spaces(env)
    assert {part.path: part.role for part in spaces.parts} == {("direction",): "codes", ("image",): role}
    shown = env.reset()[0]
    assert spaces.encode(shown, None, 0).codes[0] == shown["direction"]
