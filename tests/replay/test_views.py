import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import LAYOUTS, PROPERTY, History, Layout, by_position, compiled, frame

from reverie.replay.ring import Ring
from reverie.replay.stacks import Stacking


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@PROPERTY
@given(data=strategies.data())
def test_sampled_windows_match_a_plain_list(layout, data):
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    for block in data.draw(layout.blocks()):
        replay = add(replay, history.play(block))
        if history.rows > layout.n_step:
            for (row, env), example in by_position(sample(replay)).items():
                history.assert_window(example.window, row, env, layout)
                assert example.weight == pytest.approx(1)


def test_truncation_keeps_the_final_frame_and_termination_keeps_the_last_reward():
    layout = LAYOUTS[1]
    (replay, add, sample), history = compiled(layout), History(3)
    block = history.play(["...", ".TX", "..."])
    replay = add(add(replay, block), history.play(["..."] * 3))
    examples = by_position(sample(replay))
    running, terminated, truncated = (examples[0, env].window for env in range(3))
    assert [int(window.length) for window in (running, terminated, truncated)] == [3, 2, 2]
    assert [bool(window.terminated) for window in (running, terminated, truncated)] == [False, True, False]
    np.testing.assert_array_equal(terminated.rewards, [*block.reward[:2, 1], 0])
    np.testing.assert_array_equal(
        truncated.next_observation.vector, [*block.observation.vector[:2, 2], block.next_observation.vector[1, 2]]
    )


@pytest.mark.parametrize("prioritized", [False, True])
@PROPERTY
@given(data=strategies.data())
def test_no_window_is_learned_from_with_another_episodes_final_frame(prioritized, data):
    layout, slots = Layout(10, 2, 2, 2, Stacking(2), prioritized), 2
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    ring = Ring.empty(frame(0, 0), np.zeros(2, np.int32), layout.rows, layout.envs, slots)
    replay, kept = replay._replace(ring=jax.device_get(ring)), 0
    for block in [*data.draw(layout.blocks()), ["XX", "XX"], ["X.", ".."]]:
        replay = add(replay, history.play(block))
        if history.rows <= layout.n_step:
            continue
        for (row, env), example in by_position(sample(replay)).items():
            steps = history.window(row, env, layout.n_step)
            newer = [step.ending for step in history.steps[env][row + len(steps) :]].count("X")
            if steps[-1].ending == "X" and newer >= slots:
                assert example.weight == 0
            elif example.weight:
                history.assert_window(example.window, row, env, layout)
                kept += 1
    assert kept
