"""Gathers what was collected in Python into the arrays that compiled code takes."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reverie.envs.hosted.checked import StepResult
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation, Transition


def copy_block(
    frames: list[Observation], actions: list[int], outcomes: list[StepResult], extras: list[Any], block: Transition
) -> None:
    """Into the arrays of `HostedLearner.block`. Each entry of `extras` is shaped `[some rows, envs]`."""
    following, block.reward[:], terminated, block.truncated[:], _, life_lost = zip(*outcomes, strict=True)
    block.action[:], block.terminated[:] = actions, list(map(operator.or_, terminated, life_lost))
    _copy_columns(frames, block.observation)
    _copy_columns(following, block.next_observation)
    if block.extras is not None:
        jax.tree.map(lambda into, *runs: np.concatenate(runs, out=into), block.extras, *extras)


def copy_frames(frames: Sequence[Observation], batch: Observation) -> None:
    """`batch_frames` into arrays that exist already, which spares each step from allocating and packing them."""
    for index, (vector, codes, images, mask, age) in enumerate(frames):
        batch.age[index] = age
        if vector is not None:
            batch.vector[index] = vector
        if codes is not None:
            batch.codes[index] = codes
        if mask is not None:
            batch.mask[index] = mask
        for number, image in enumerate(images):
            batch.images[number][index] = image


def stream_block(steps: Sequence[Transition]) -> Transition:
    """Single transitions in their order of arrival, shaped `[rows, 1]`."""
    (frames, actions, rewards, terminated, truncated, following, extras, streams) = zip(*steps, strict=True)
    shape = (len(steps), 1)
    return Transition(
        observation=batch_frames(frames, shape),
        action=np.array(actions, np.int32).reshape(shape),
        reward=np.array(rewards, np.float32).reshape(shape),
        terminated=np.array(terminated).reshape(shape),
        truncated=np.array(truncated).reshape(shape),
        next_observation=batch_frames(following, shape),
        extras=_stacked(extras),
        stream=np.array(streams, np.int32).reshape(shape),
    )


def _copy_columns(frames: Sequence[Observation], batch: Observation) -> None:
    vector, codes, images, mask, batch.age[:] = zip(*frames, strict=True)
    for into, rows in ((batch.vector, vector), (batch.codes, codes), (batch.mask, mask)):
        if into is not None:
            into[:] = rows
    for number, into in enumerate(batch.images):
        into[:] = [own[number] for own in images]


def _stacked(extras: Sequence[Any]) -> Any:
    return None if extras[0] is None else jax.tree.map(lambda *rows: np.stack(rows), *extras)
