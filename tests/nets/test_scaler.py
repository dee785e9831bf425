import jax
import numpy as np
import pytest

from reverie.nets.scaler import Scaler
from reverie.spaces.actions import Actions
from reverie.spaces.data import Observation
from reverie.spaces.observations import Part, Spaces

SPACES = Spaces(
    (
        Part(("vector",), (2,), "vector"),
        Part(("pixels",), (2, 2, 3), "image", "uint8", channel_axes=(2,), scaling="pixels"),
        Part(("field",), (2, 2, 3), "image", channel_axes=(2,), scaling="running"),
    ),
    Actions((2,), (0,)),
)


@pytest.fixture(scope="module")
def frames():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (5, 4, 2, 2, 3), np.uint8)
    field = np.float32(random.normal([1, -40, 300], [1, 5, 100], pixels.shape))
    vector = np.float32(random.normal([1000, 0], [10, 1e-3], (5, 4, 2)))
    return Observation(vector, None, (pixels, field), None, random.integers(0, 50, (5, 4), np.int32))


def scaled(normalise, seen, shown):
    scaler = Scaler(SPACES, normalise, True)
    return jax.jit(lambda seen, shown: scaler(scaler.update(scaler.start(), seen), shown))(seen, shown)


def standardised(values, axes):
    return (values - values.mean(axes)) / values.std(axes)


def test_numbers_are_standardised_by_entry_and_images_by_channel(frames):
    found = scaled(True, frames, frames)
    np.testing.assert_allclose(found.vector, standardised(frames.vector, (0, 1)), atol=1e-3)
    np.testing.assert_allclose(found.age, standardised(frames.age, (0, 1)), atol=1e-3)
    np.testing.assert_allclose(found.images[1], standardised(frames.images[1], (0, 1, 2, 3)), atol=1e-3)
    np.testing.assert_allclose(found.images[0], frames.images[0] / 255, atol=1e-6)


def test_outliers_are_compressed_and_keep_their_order(frames):
    found = scaled(True, frames, frames._replace(vector=np.float32([[[-1e6, 1]], [[-2e6, 2]]])))
    [[first], [second]] = np.abs(found.vector)
    assert (first > 10).all() and (second > first + 0.5).all() and (second < 25).all()


def test_without_normalisation_only_pixels_change(frames):
    found = scaled(False, frames, frames)
    np.testing.assert_array_equal(found.vector, frames.vector)
    np.testing.assert_array_equal(found.images[1], frames.images[1])
    np.testing.assert_allclose(found.images[0], frames.images[0] / 255, atol=1e-6)


def test_whitened_colours_are_brightness_and_two_contrasts_with_a_deviation_each():
    part = Part((), (4, 4, 3), "image", "uint8", channel_axes=(2,), scaling="pixels")
    scaler = Scaler(Spaces((part,), Actions((2,), (0,))), False, False, centre_pixels=True, whiten_colours=True)
    random = np.random.default_rng(0)
    images = random.integers(0, 200, (9, 4, 4, 1)) + random.integers(0, 50, (9, 4, 4, 3))
    frames = Observation(None, None, (images.astype(np.uint8),), None, np.zeros(9, np.int32))
    [found] = scaler(scaler.update(scaler.start(), frames), frames).images
    red, green, blue = np.moveaxis(images, -1, 0)
    for channel, own in enumerate([(red + green + blue) / 3, red - green, blue - (red + green) / 2]):
        expected = (own - own.mean(axis=0)) / np.sqrt(own.var(axis=0).mean() + 8**2)
        np.testing.assert_allclose(found[..., channel], expected, atol=1e-4)


def test_centred_pixels_lose_the_mean_image_and_share_one_deviation():
    part = Part((), (4, 4, 1), "image", "uint8", channel_axes=(2,), scaling="pixels")
    scaler = Scaler(Spaces((part,), Actions((2,), (0,))), normalise=False, elapsed_steps=False, centre_pixels=True)
    images = np.random.default_rng(0).integers(0, 50, (9, 4, 4, 1)) + 10 * np.arange(16).reshape(4, 4, 1)
    frames = Observation(None, None, (images.astype(np.uint8),), None, np.zeros(9, np.int32))
    [found] = scaler(scaler.update(scaler.start(), frames), frames).images
    expected = (images - images.mean(axis=0)) / np.sqrt(images.var(axis=0).mean() + 8**2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_input_that_is_seldom_other_than_zero_keeps_its_sizes_apart():
    scaler = Scaler(Spaces((Part((), (1,), "vector"),), Actions((2,), (0,))), True, False, False)
    random = np.random.default_rng(0)
    orders = np.float32(random.integers(1, 6, (2000, 20, 1)) * (random.random((2000, 20, 1)) < 0.005))
    frames = Observation(orders, None, (), None, np.zeros((2000, 20), np.int32))
    moments = jax.lax.scan(lambda old, block: (scaler.update(old, block), None), scaler.start(), frames)[0]
    assert moments.vector.deviation == pytest.approx(orders.std(), rel=0.05)
