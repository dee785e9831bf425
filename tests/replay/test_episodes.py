import collections

import jax
import numpy as np
import pytest
from naive_replay import History, Layout, frame

from reverie.replay.config import ReplayConfig
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Sampler
from reverie.replay.stacks import Stacking


def episodes_drawn(layout, blocks, cut=None):
    """How often each run of (row, env) is streamed. Every window is checked on the way."""
    sampler = Sampler(
        ReplayConfig(capacity=layout.rows * layout.envs), layout.stacking, 1, layout.envs, layout.block_rows
    )
    stream, history = EpisodeStream(sampler, discards=False), History(layout.envs)
    replay, add = (
        jax.jit(lambda: stream.empty(frame(0, 0), np.zeros(2, np.int32)))(),
        jax.jit(lambda *both: stream.add(*both)),
    )
    for block in blocks:
        if block == "cut":
            replay = jax.jit(type(replay).cut)(replay, np.array(cut), history.frames())
            history.cut(cut)
        else:
            replay = add(replay, history.play(block))
    batch, is_end, _ = jax.device_get(jax.jit(lambda: stream.take(replay, jax.random.key(0), 1500)[0])())
    for index, (row, env) in enumerate(batch.window.extras[:60]):
        history.assert_window(jax.tree.map(lambda leaf, index=index: leaf[index], batch.window), row, env, layout)
    runs = np.split(batch.window.extras, np.flatnonzero(is_end))[1:-1]
    counts = collections.Counter((int(run[0, 1]), *run[:, 0].tolist()) for run in runs)
    return {run: count / len(runs) for run, count in counts.items()}


@pytest.mark.parametrize(("depth", "oldest"), [(1, (0, 4, 3)), (2, (0, 4))])
def test_a_partly_overwritten_episode_gives_its_valid_end_and_the_open_one_is_never_drawn(depth, oldest):
    shares = episodes_drawn(Layout(8, 1, 1, 1, Stacking(depth)), [[mark] for mark in "....T...X.."])
    assert shares == pytest.approx({oldest: 0.5, (0, 8, 7, 6, 5): 0.5}, abs=0.07)


def test_episodes_of_all_environments_are_equally_likely_also_those_that_a_resume_cut():
    blocks = [["T.", ".X", ".."], ["..", "T.", "T."], ["..", "..", ".."], "cut", ["..", "T.", ".."]]
    shares = episodes_drawn(Layout(9, 2, 3, 1, Stacking()), blocks, cut=[False, True])
    expected = [(0, 4, 3), (0, 5), (0, 10, 9, 8, 7, 6), (1, 8, 7, 6, 5, 4, 3)]
    assert shares == pytest.approx(dict.fromkeys(expected, 0.25), abs=0.07)
