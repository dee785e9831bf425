"""Gathers what was collected in Python into the arrays that compiled code takes."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reverie.envs.hosted.checked import StepResult
from reverie.spaces.actions import Code
from reverie.spaces.data import Observation, Transition


def copy_block(
    frames: list[Observation], actions: list[Code], outcomes: list[StepResult], extras: list[Any], block: Transition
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


def copy_steps(steps: Sequence[Transition], block: Transition) -> None:
    """The same as `copy_block`, for single transitions of streams, in their order of arrival."""
    columns = Transition(*zip(*steps, strict=True))
    block.action[:], block.reward[:], block.stream[:] = columns.action, columns.reward, columns.stream
    block.terminated[:], block.truncated[:] = columns.terminated, columns.truncated
    _copy_columns(columns.observation, block.observation)  # type: ignore[arg-type]
    _copy_columns(columns.next_observation, block.next_observation)  # type: ignore[arg-type]
    if block.extras is not None:
        jax.tree.map(lambda into, *rows: np.stack(rows, out=into), block.extras, *columns.extras)


def _copy_columns(frames: Sequence[Observation], batch: Observation) -> None:
    vector, codes, images, mask, batch.age[:] = zip(*frames, strict=True)
    for into, rows in ((batch.vector, vector), (batch.codes, codes), (batch.mask, mask)):
        if into is not None:
            into[:] = rows
    for number, into in enumerate(batch.images):
        into[:] = [own[number] for own in images]
