import jax
import numpy as np
import pytest

from reverie.errors import InputError
from reverie.nets.config import NetConfig
from reverie.nets.convolution import covering_shape, reach
from reverie.nets.images import BY_SIDE, STACKS, ImageEncoder
from reverie.nets.torsos import build_torso
from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces


def encoder(torso, shape, depth=1, cropped=True):
    return ImageEncoder(shape, depth, NetConfig(torso=torso), jax.random.key(0), cropped)


def plain(layer, x, padding="VALID"):
    channels, size, stride, _ = layer.filters
    kernel, layout = layer.dense.weight.reshape(size, size, -1, channels), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout) + layer.dense.bias


@pytest.mark.parametrize(
    ("torso", "shape", "depth", "features", "weights"),
    [
        ("nature", (84, 84, 1), 4, 3136, 8224 + 32_832 + 36_928),
        ("small", (84, 84, 1), 4, 2592, 4112 + 8224),
        ("der", (84, 84, 1), 4, 576, 3232 + 51_264),
        ("minatar", (10, 10, 4), 1, 1024, 592),
        ("impala", (84, 84, 1), 4, 3872, 592 + 4 * 2320 + 4640 + 9 * 9248),
        ("impala-narrow", (72, 96, 3), 4, 1408, 1744 + 8 * 2304 + 4640 + 4 * 9216 + 4624),
        ("impala-small", (36, 48, 1), 4, 240, 296 + 2 * 576 + 1168 + 2320 + 4 * 2304),
    ],
)
def test_published_torsos_have_their_sizes(torso, shape, depth, features, weights):
    shapes = jax.eval_shape(lambda: encoder(torso, shape, depth))
    output = jax.eval_shape(lambda model: model(np.zeros((1, depth, *shape), np.float32)), shapes)
    assert (shapes.size, output.shape[1]) == (features, features)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == weights


def test_skipping_unused_pixels_changes_nothing():
    frames = np.random.default_rng(0).random((2, 3, 59, 34, 1), np.float32)

    def both():
        model, x = encoder("der", (59, 34, 1), 3), frames[..., 0].transpose(0, 2, 3, 1)
        for layer in model.layers:
            x = jax.nn.relu(plain(layer, x))
        return model(frames), x.reshape(2, -1)

    np.testing.assert_allclose(*jax.jit(both)(), atol=1e-5)


def test_an_impala_stage_pools_then_adds_two_residual_blocks():
    images = np.random.default_rng(0).normal(size=(1, 5, 5, 2)).astype(np.float32)
    stage = jax.jit(lambda: encoder("impala", (5, 5, 2)).stages[0])()
    padded = np.pad(plain(stage.first, images, "SAME"), ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    x = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    for first, second in stage.blocks:
        x = x + plain(second, np.maximum(plain(first, np.maximum(x, 0), "SAME"), 0), "SAME")
    assert len(stage.blocks) == 2
    np.testing.assert_allclose(jax.jit(lambda: stage(images))(), x, atol=1e-5)


@pytest.mark.parametrize(
    ("torso", "part", "message"),
    [
        ("natrue", Part((), (4,), "vector"), "Did you mean 'nature'"),
        ("nature", Part((), (4,), "vector"), "reads images, and the observation has none"),
        ("nature", Part((), (10, 10, 4), "image", channel_axes=(2,)), "does not fit an image of 10×10"),
    ],
)
def test_a_torso_that_cannot_work_is_refused(torso, part, message):
    spaces = Spaces((part,), Actions((2,), (0,)))
    with pytest.raises(InputError, match=message):
        jax.eval_shape(lambda key: build_torso(spaces, 1, NetConfig(torso=torso), key)[0], jax.random.key(0))


def test_the_padded_nature_torso_has_7744_features_and_glorot_counts_the_kernel_on_both_sides():
    config = NetConfig(torso="nature", padded=True, init="glorot")
    model = jax.jit(lambda: ImageEncoder((84, 84, 1), 4, config, jax.random.key(0)))()
    assert jax.eval_shape(lambda: model(np.zeros((1, 4, 84, 84, 1), np.float32))).shape == (1, model.size) == (1, 7744)
    assert np.abs(model.layers[0].dense.weight).max() == pytest.approx(np.sqrt(6 / (64 * (4 + 32))), rel=0.01)


@pytest.mark.parametrize(
    ("torso", "shape"), [("nature", (84, 84, 1)), ("small", (84, 84, 1)), ("minatar", (10, 10, 4))]
)
def test_a_published_torso_that_reads_every_pixel_does_not_grow(torso, shape):
    assert jax.eval_shape(lambda: encoder(torso, shape, cropped=False)).sides == shape[:2]


@pytest.mark.parametrize("stack", [*STACKS.values(), BY_SIDE[1][1]])
def test_an_image_of_any_size_grows_just_until_its_last_pixel_is_read(stack):
    smallest = 1
    for filters in reversed(stack):
        smallest = (smallest - 1) * filters.stride + filters.kernel
    for side in range(smallest, 200):
        grown = covering_shape(stack, (side, side, 1))[0]
        assert reach(stack, grown) == grown >= side
        assert all(reach(stack, other) < side for other in range(side, grown))
