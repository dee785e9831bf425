"""Streams that append alone, against each stream's own plain list."""

import collections
import functools

import jax
import numpy as np
import pytest
from naive_replay import DRAWS, History, Layout, assert_same, batched, by_position, frame, stack

from reverie.errors import InputError
from reverie.replay.config import ReplayConfig
from reverie.replay.episodes import EpisodeStream
from reverie.replay.sampler import Sampler
from reverie.replay.sequences import SequenceSampler
from reverie.replay.stacks import Stacking

STREAMS, ROWS, BLOCK = 3, 36, 4
KEY, STEP = jax.random.key(0), np.int32(0)


class Arrivals(History):
    """Streams at rates of about 12 to 4 to 1, so that the slowest outlives its own earlier steps."""

    def __init__(self, seed):
        super().__init__(STREAMS)
        self.order, self._random = [], np.random.default_rng(seed)

    def block(self):
        rows = []
        for stream in self._random.choice(STREAMS, BLOCK, p=[0.7, 0.24, 0.06]).tolist():
            self.order.append((len(self.steps[stream]), stream))
            step = self._step(stream, self._random.choice(list("......TX")))
            rows.append(batched([step._replace(stream=np.int32(stream))]))
        return batched(rows)

    @property
    def stored(self):
        return set(self.order[-ROWS:])

    def window(self, row, env, n_step):
        return super().window(row, env, min(n_step, len(self.steps[env]) - row))

    def has_stack(self, row, env, depth):
        age = len(self.steps[env][row].episode) - 2
        return (row - min(age, depth - 1), env) in self.stored


def replays(store, seed, blocks=24):
    history, add = Arrivals(seed), jax.jit(lambda *both: store.add(*both))
    replay = jax.jit(lambda: store.empty(frame(0, 0), np.zeros(2, np.int32)))()
    for _ in range(blocks):
        replay = add(replay, history.block())
        yield history, replay


def sampler_for(n_step=1, stacking=Stacking(), prioritized=False):  # noqa: B008
    return Sampler(ReplayConfig(capacity=ROWS, prioritized=prioritized), stacking, n_step, 1, BLOCK, STREAMS)


@pytest.mark.parametrize(
    ("n_step", "stacking", "prioritized"),
    [(1, Stacking(), False), (3, Stacking(3), True), (4, Stacking(4, repeat=True), False)],
)
def test_every_stored_step_is_drawn_with_the_frames_and_rewards_of_its_own_stream(n_step, stacking, prioritized):
    sampler, broken = sampler_for(n_step, stacking, prioritized), 0
    sample = jax.jit(lambda replay: sampler.sample(replay, KEY, DRAWS, STEP))
    for history, replay in replays(sampler, seed=n_step):
        examples = by_position(sample(replay))
        assert set(examples) == history.stored
        for (row, stream), example in examples.items():
            has_stack = history.has_stack(row, stream, stacking.depth)
            assert example.weight == pytest.approx(float(has_stack))
            broken += not has_stack
            if has_stack:
                history.assert_window(example.window, row, stream, Layout(ROWS, 1, BLOCK, n_step, stacking))
    assert (broken > 0) == (stacking.depth > 1)


def test_the_newest_windows_are_those_of_the_last_block():
    sampler = sampler_for(3, prioritized=True)
    *_, (history, replay) = replays(sampler, seed=0, blocks=11)
    assert list(map(tuple, jax.jit(lambda: sampler.newest(replay))().window.extras.tolist())) == history.order[-BLOCK:]


def test_episodes_run_backwards_within_one_stream_and_each_that_has_ended_is_drawn():
    store = EpisodeStream(sampler_for(), discards=False)
    take = jax.jit(functools.partial(store.take, count=100))
    for history, replay in list(replays(store, seed=1))[-1:]:
        positions, ends = [], []
        for index in range(8):  # an episode goes on from one batch to the next
            (batch, is_end, _), replay = jax.device_get(take(replay, jax.random.key(index)))
            positions += map(tuple, batch.window.extras[batch.weight > 0].tolist())
            ends += is_end[batch.weight > 0].tolist()
        runs = collections.Counter(tuple(map(tuple, run)) for run in np.split(positions, np.flatnonzero(ends))[1:-1])
        expected = set()
        for row, stream in history.stored:
            if (last := history.steps[stream][row]).ending != ".":
                steps = ((row - back, stream) for back in range(len(last.episode) - 1))
                expected.add(tuple(step for step in steps if step in history.stored))
        assert set(runs) == expected and len({stream for (_, stream), *_ in runs}) > 1


@pytest.mark.parametrize(("horizon", "by_episode"), [(3, False), (9, True)])
def test_sequences_follow_one_stream(horizon, by_episode):
    stacking, steps, checked = Stacking(2), 3, 0
    store = EpisodeStream(sampler_for(1, stacking), discards=False)
    sample = jax.jit(lambda replay: SequenceSampler(store, steps, horizon, 4, by_episode).sample(replay, KEY, 24, 4))
    for history, replay in replays(store, seed=2, blocks=14):
        batch = jax.device_get(sample(replay))
        for index in np.flatnonzero(batch.intact):
            one = jax.tree.map(lambda leaf, index=index: leaf[index], batch)
            row, stream = one.extras[0].tolist()
            path = history.window(row, stream, horizon)
            assert one.length == len(path) and one.terminated == (path[-1].ending == "T")
            assert one.rewards.tolist() == [step.reward for step in path] + [0] * (horizon - len(path))
            assert one.action[: len(path)].tolist() == [step.action for step in path[:steps]]
            states = [step.episode[:-1] for step in path[:steps]]
            for place, episode in enumerate(states):
                assert_same(jax.tree.map(lambda leaf, at=place: leaf[at], one.observation), stack(episode, stacking))
            if not one.terminated:
                assert_same(jax.tree.map(lambda leaf: leaf[-1], one.observation), stack(path[-1].episode, stacking))
            checked += 1
    assert checked > 300


def test_a_capacity_too_small_for_the_streams_stacks_is_refused():
    with pytest.raises(InputError, match=r"1,000 stream.* at least 6,025"):
        Sampler(ReplayConfig(capacity=5000), Stacking(4), 1, 1, 20, 1000)
