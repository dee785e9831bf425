"""For generated spaces, changing any one number of an observation changes what the network computes."""

import math

import jax
import numpy as np
import pytest
from envs.toy_tasks import Showing, read
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from tiny_agents import run_once

from reverie.nets.config import NetConfig
from reverie.nets.scaler import Scaler
from reverie.nets.torsos import build_torso
from reverie.spaces.batches import batch_frames
from reverie.spaces.declared import leaves

# The type, the declared bounds, and the lower of the two neighbouring values that are shown.
BOXES = [
    (np.float32, -np.inf, np.inf, 0),
    (np.float32, 0, 1, 0),
    (np.float64, 0, np.inf, 1.75e9),
    (np.int64, -(2**62), 2**62, -(10**15)),
    (np.int8, -9, 9, -1),
    (np.uint8, 0, 255, 2),
    (np.uint8, 0, 255, 200),
    (np.bool_, 0, 1, 0),
]


def generated(random, lows, path=()):
    """A space. `lows` gets the lower value of each of its leaves."""
    kind = random.integers(6 + 3 * (len(path) < 2))
    if kind >= 6:
        keys = "abc"[: random.integers(1, 4)] if kind > 6 else range(2)
        entries = {key: generated(random, lows, (*path, key)) for key in keys}
        return Dict(entries) if kind > 6 else Tuple(entries.values())
    sides, channels = random.integers(1, random.choice([9, 64, 64]), 2).tolist(), int(random.integers(1, 5))
    shapes = [(), sides[:1], sides, (*sides, channels), (channels, *sides), (2, *sides, channels)]
    shape = tuple(shapes[random.integers(len(shapes))])
    if kind == 0:
        lows[path] = int(random.choice([0, -3, 2**33]))
        if not shape:
            return Discrete(5, start=lows[path])
        return MultiDiscrete(
            random.integers(2, 9, np.minimum(shape, 3)), start=np.full(np.minimum(shape, 3), lows[path])
        )
    if kind == 1:
        lows[path] = 0
        return MultiBinary(shape or 1)
    dtype, low, high, lows[path] = BOXES[random.integers(len(BOXES))]
    return Box(low, high, shape, dtype)


def observation(space, lows, bits, path=()):
    if isinstance(space, Dict):
        return {key: observation(entry, lows, bits, (*path, key)) for key, entry in space.items()}
    if isinstance(space, Tuple):
        return tuple(observation(entry, lows, bits, (*path, key)) for key, entry in enumerate(space))
    return np.asarray(bits[path].astype(np.int64) + lows[path]).astype(space.dtype)


def frames_that_differ_by_one_number(space, lows, random):
    """The reading, and a batch whose first frame differs from each other in a corner, or in a random place."""
    shapes = {path: leaf.shape for path, leaf in leaves(space)}

    def drawn(random):
        return {path: np.asarray(random.random(shape) < 0.5) for path, shape in shapes.items()}

    spaces, first = read(Showing(space, lambda random: observation(space, lows, drawn(random)))), drawn(random)
    batch = [first]
    for path, shape in shapes.items():
        for place in {0, math.prod(shape) - 1, *random.integers(math.prod(shape), size=3).tolist()}:
            batch.append(first | {path: first[path] ^ (np.arange(math.prod(shape)) == place).reshape(shape)})
    return spaces, batch_frames([spaces.encode(observation(space, lows, bits), None, 0) for bits in batch], (-1, 1))


def assert_first_row_differs_from_each_other(arrays):
    rows = np.concatenate([array.reshape(len(array), -1) for array in jax.tree.leaves(arrays)], axis=1, dtype=float)
    assert (np.abs(rows[1:] - rows[0]).max(axis=1) > 1e-6).all()


def features(spaces, frames, **net):
    def compute(frames):
        scaler = Scaler(spaces, normalise=True, elapsed_steps=False)
        torso, _ = build_torso(spaces, 1, NetConfig(hidden=(8,), init="he", **net), jax.random.key(0))
        return torso(scaler(scaler.update(scaler.start(), frames), frames._replace(age=frames.age[:, 0])))

    return run_once(compute, frames)


def test_every_number_is_stored_exactly_enough_to_differ():
    for seed in range(200):
        random, lows = np.random.default_rng(seed), {}
        _, frames = frames_that_differ_by_one_number(generated(random, lows), lows, random)
        assert_first_row_differs_from_each_other(frames)


@pytest.mark.parametrize("seed", range(6))
def test_every_number_reaches_the_features(seed):
    random, lows = np.random.default_rng(seed), {}
    space = Tuple([generated(random, lows, (key,)) for key in range(2)])
    assert_first_row_differs_from_each_other(features(*frames_that_differ_by_one_number(space, lows, random)))


@pytest.mark.parametrize(
    ("shape", "net"),
    [((40, 40), {}), ((131, 135), {}), ((59, 34), {"torso": "der"}), ((41, 39), {"torso": "set", "set_layers": 0})],
)
def test_the_last_pixel_reaches_the_features(shape, net):
    pictures = np.zeros((2, *shape), np.uint8)
    pictures[1, -1, -1] = 255
    spaces = read(Showing(Box(0, 255, shape, np.uint8), lambda _: pictures[1]))
    frames = batch_frames([spaces.encode(picture, None, 0) for picture in pictures], (-1, 1))
    assert_first_row_differs_from_each_other(features(spaces, frames, **net))
