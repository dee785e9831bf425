import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import DRAWS, LAYOUTS, PROPERTY, History, Layout, assert_same, batched, by_position, compiled, frame

from reverie.replay.config import ReplayConfig
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Replay, Sampler
from reverie.replay.stacks import Stacking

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


@pytest.mark.parametrize("kind", ["uniform", "prioritized", "episodes"])
def test_truncations_keep_their_share_when_there_is_little_room_for_final_frames(kind, monkeypatch):
    monkeypatch.setattr("reverie.replay.sampler.FINALS_BYTES", 0)
    monkeypatch.setattr("reverie.replay.sampler.ROWS_PER_FINAL", 8)
    sampler = Sampler(ReplayConfig(capacity=128, prioritized=kind == "prioritized"), Stacking(), 1, 2, 4)
    store, history = EpisodeStream(sampler, discards=False) if kind == "episodes" else sampler, History(2)
    blocks = batched([history.play(["..", "TX", "..", "XT"]) for _ in range(24)])

    def draw(key):
        empty = store.empty(frame(0, 0), np.zeros(2, np.int32))
        replay = jax.lax.scan(lambda replay, block: (store.add(replay, block), None), empty, blocks)[0]
        if kind == "episodes":
            return store.take(replay, key, DRAWS)[0].batch
        stale = sampler.sample(replay, key, DRAWS, np.int32(0))
        return sampler.sample(sampler.reprioritise(replay, stale, np.ones(DRAWS, np.float32)), key, DRAWS, np.int32(0))

    batch = jax.device_get(jax.jit(draw)(jax.random.key(0)))
    endings = [history.steps[env][row].ending for row, env in batch.window.extras]
    assert batch.weight.min() > 0.99
    assert endings.count("X") == pytest.approx(endings.count("T"), rel=0.25)
    for (row, env), example in by_position(batch).items():
        history.assert_window(example.window, row, env, Layout(64, 2, 4, 1, Stacking()))
