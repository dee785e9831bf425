"""Joins single observations on the host."""

from collections.abc import Sequence

import numpy as np

from reverie.spaces.data import Observation


def batch_frames(frames: Sequence[Observation], shape: tuple[int, ...] = (-1,)) -> Observation:
    """Joins frames into arrays with `shape` in front."""

    def join(arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        return None if arrays[0] is None else np.array(arrays).reshape(shape + arrays[0].shape)

    vector, codes, images, mask, age = zip(*frames, strict=True)
    joined = tuple(join(image) for image in zip(*images, strict=True))
    return Observation(join(vector), join(codes), joined, join(mask), np.array(age, np.int32).reshape(shape))
