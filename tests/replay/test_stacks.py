import jax
import pytest
from hypothesis import given, strategies
from naive_replay import LAYOUTS, PROPERTY, History, assert_same, by_position, compiled

from reverie.replay.stacks import Stacking

start, push = (jax.jit(method, static_argnums=0) for method in (Stacking.start, Stacking.push))


@pytest.mark.parametrize("layout", LAYOUTS[:3], ids=str)
@PROPERTY
@given(data=strategies.data())
def test_replay_gives_back_the_stacks_that_were_acted_on(layout, data):
    (replay, add, sample), history = compiled(layout), History(layout.envs)
    stacks, acted_on = start(layout.stacking, history.frames()), []
    for endings in data.draw(layout.blocks()):
        block = history.play(endings)
        replay = add(replay, block)
        for index in range(layout.block_rows):
            stacks = push(layout.stacking, stacks, jax.tree.map(lambda leaf, at=index: leaf[at], block.observation))
            acted_on.append(jax.device_get(stacks))
        if history.rows > layout.n_step:
            for (row, env), example in by_position(sample(replay)).items():
                assert_same(example.window.observation, jax.tree.map(lambda leaf, at=env: leaf[at], acted_on[row]))
