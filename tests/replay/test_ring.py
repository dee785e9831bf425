import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import LAYOUTS, PROPERTY, History, assert_same, by_position, compiled

from reverie.replay.sampler import Replay

cut = jax.jit(Replay.cut)


@pytest.mark.parametrize("layout", [LAYOUTS[1], LAYOUTS[5]], ids=str)
@PROPERTY
@given(data=strategies.data())
def test_a_cut_reads_as_a_truncation_of_open_episodes_only(layout, data):
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    flags = strategies.lists(strategies.booleans(), min_size=layout.envs, max_size=layout.envs)
    for block in data.draw(layout.blocks()):
        replay = add(replay, history.play(block))
        which = np.array(data.draw(flags))
        replay = cut(replay, which, history.frames())
        history.cut(which)
        if history.rows > layout.n_step:
            for (row, env), example in by_position(sample(replay)).items():
                history.assert_window(example.window, row, env, layout)


def test_cutting_an_empty_ring_changes_nothing():
    replay = compiled(LAYOUTS[1])[0]
    assert_same(cut(replay, np.ones(3, bool), History(3).frames()), replay)


def test_a_second_cut_changes_nothing():
    (replay, add, _), history, everything = compiled(LAYOUTS[1]), History(3), np.ones(3, bool)
    once = cut(add(replay, history.play(["..."] * 3)), everything, history.frames())
    history.cut(everything)
    assert_same(cut(once, everything, history.frames()), once)
