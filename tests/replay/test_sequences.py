import functools

import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import PROPERTY, History, Layout, assert_same, frame, stack

from reverie.replay.config import ReplayConfig
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Sampler
from reverie.replay.sequences import SequenceSampler
from reverie.replay.stacks import Stacking

STEPS, DRAWS = 3, 600


@functools.cache
def compiled(layout, horizon, by_episode):
    config = ReplayConfig(capacity=layout.rows * layout.envs)
    store = EpisodeStream(Sampler(config, layout.stacking, 1, layout.envs, layout.block_rows), discards=False)
    sampler = SequenceSampler(store, STEPS, horizon, 2 * layout.envs, by_episode)
    sample = jax.jit(lambda replay: sampler.sample(replay, jax.random.key(0), DRAWS, DRAWS))
    return (
        jax.jit(lambda: store.empty(frame(0, 0), np.zeros(2, np.int32)))(),
        jax.jit(lambda *both: store.add(*both)),
        sample,
    )


def sampled(layout, blocks, horizon=STEPS, by_episode=False):
    (replay, add, sample), history = compiled(layout, horizon, by_episode), History(layout.envs)
    for block in blocks:
        replay = add(replay, history.play(block))
    return history, jax.device_get(sample(replay))


@pytest.mark.parametrize(
    ("layout", "horizon"), [(Layout(9, 2, 3, 1, Stacking(3)), 6), (Layout(6, 1, 1, 1, Stacking()), 3)]
)
@PROPERTY
@given(data=strategies.data())
def test_sequences_stop_at_an_ending_or_the_cursor_and_hold_the_true_states(layout, horizon, data):
    history, batch = sampled(layout, data.draw(layout.blocks()), horizon)
    starts, firsts = np.unique(batch.extras[:, 0], axis=0, return_index=True)
    assert set(starts[:, 0]) == set(range(history.rows - layout.rows + layout.stacking.depth - 1, history.rows - 1))
    assert set(batch.extras[DRAWS:, 0, 0]) == {history.rows - 3, history.rows - 2}
    for (row, env), index in zip(starts, firsts, strict=True):
        found, steps = (
            jax.tree.map(lambda leaf, index=index: leaf[index], batch),
            history.window(row, env, min(horizon, history.rows - row)),
        )
        steps = steps[:-1] if steps[-1].ending == "." and row + len(steps) == history.rows else steps
        assert (found.length, found.terminated) == (len(steps), steps[-1].ending == "T")
        assert found.rewards.tolist() == [step.reward for step in steps] + [0] * (horizon - len(steps))
        assert found.action.tolist()[: len(steps)] == [step.action for step in steps[:STEPS]]
        states = dict(
            enumerate([steps[0].episode[:-1], *(step.episode for step in steps if step.ending != "T")][: STEPS + 1])
        )
        for place, episode in (states if found.terminated else states | {-1: steps[-1].episode}).items():
            assert_same(
                jax.tree.map(lambda leaf, place=place: leaf[place], found.observation), stack(episode, layout.stacking)
            )


def test_drawing_an_episode_first_favours_the_steps_of_short_ones():
    _, batch = sampled(Layout(8, 1, 1, 1, Stacking()), [[mark] for mark in "T...X.."], by_episode=True)
    np.testing.assert_allclose(np.bincount(batch.extras[:DRAWS, 0, 0]) / DRAWS, [1 / 2, *[1 / 8] * 4], atol=0.05)
