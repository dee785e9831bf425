import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_frames, run_once, starting_from, tabular, tiny_agent

import reverie
from reverie.config.fields import Schedule
from reverie.maths.returns import lambda_returns
from reverie.replay import rollouts
from reverie.replay.sampler import Replay

KEY = jax.random.key(0)
VALUES = ([0, 0], [2, 1], [3, 4], [1, 0])  # the greedy action is 0, except in state 2


def test_the_worked_example_of_pqn():
    returns = lambda_returns(jnp.array([1.0, 0, 2]), jnp.array([2.0, 4, 1]), jnp.array([0.5, 0.5, 0]), 0.9)
    np.testing.assert_allclose(returns, [3.29725, 3.105, 2.9], rtol=1e-6)


def returns_of(trace="peng", terminated=False, truncated=False, streams=None, mask=None):
    """Of the first three steps through the states 0, 1, 2, 3. Every action is 0. The second may end an episode."""
    loop = {"block_rows": 4, "every": 4, "streams": streams}
    agent = tiny_agent(trace_decay=Schedule.constant(0.5), trace=trace, gamma=0.9, loop=loop, masked=bool(mask))
    states, at_second = np.arange(4)[:, None], np.arange(4)[:, None] == 1
    block = block_of(states, [[1], [0], [2], [5]], at_second & terminated, at_second & truncated)
    frames, final = one_hot_frames(states, mask), one_hot_frames(np.full((4, 1), 3), mask)
    ages = [[0], [1], [0], [1]] if terminated or truncated else states
    block = block._replace(observation=frames._replace(age=jnp.int32(ages)), next_observation=final)
    block = block._replace(stream=jnp.zeros((4, 1), jnp.int32)) if streams else block

    def run(state, replay):
        state, replay = agent.observe(state, replay, block, KEY)
        chosen = rollouts._rollouts(replay.ring, jnp.arange(3)[:, None], 0)
        return agent.returns(state.actor, Replay(replay.ring, None), chosen, jnp.int32(0))

    return run_once(run, starting_from(agent, tabular(agent, *VALUES)), agent.init_replay()).ravel()


@pytest.mark.parametrize("streams", [None, 1])
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, [3.29725, 3.105, 2.9]),
        ({"trace": "watkins"}, [1 + 0.9 * (1 + 1.8), 0.9 * 4, 2.9]),
        ({"terminated": True}, [1 + 0.9 * 1, 0, 2.9]),
        ({"truncated": True}, [1 + 0.9 * (1 + 0.45), 0.9 * 1, 2.9]),
        ({"trace": "watkins", "mask": [True, False]}, [1 + 0.9 * (1 + 2.655 / 2), 0.9 * (1.5 + 1.45), 2.9]),
    ],
    ids=["whole", "cut where not greedy", "terminated", "truncated", "greedy among the allowed"],
)
def test_returns_stop_where_they_must(case, expected, streams):
    np.testing.assert_allclose(returns_of(**case, streams=streams), expected, rtol=1e-5)


def test_rollouts_draw_every_step_alike_and_never_join_the_newest_to_the_oldest():
    agent = tiny_agent(replay={"capacity": 16}, loop={"envs": 2, "block_rows": 4})
    replay = agent.init_replay()
    for _ in range(3):  # rows 4 to 11 are left, and the last has no successor
        replay = agent.sampler.add(replay, block_of(np.zeros((4, 2), int), 0, False)._replace(extras={}))
    drawn = rollouts.drawn(agent.sampler, replay.ring, KEY, 5, 4000)
    counts = np.bincount(np.ravel(drawn.slot), minlength=16).reshape(8, 2)
    assert not counts[11 % 8].any()
    np.testing.assert_allclose(np.delete(counts, 11 % 8, axis=0), 20_000 / 14, rtol=0.1)
    np.testing.assert_array_equal(drawn.goes_on[:-1], drawn.slot[:-1] // 2 != 10 % 8)
    assert not drawn.goes_on[-1].any()


@pytest.mark.parametrize("is_newest", [False, True])
def test_rollouts_follow_each_stream(is_newest):
    agent, stream = tiny_agent(loop={"block_rows": 6, "streams": 2}), np.array([0, 1, 1, 0, 1, 0])
    block = block_of(np.zeros((6, 1), int), 0, False)._replace(extras={}, stream=jnp.int32(stream[:, None]))
    block = block._replace(observation=block.observation._replace(age=jnp.int32([[0], [0], [1], [1], [2], [2]])))
    ring = agent.sampler.add(agent.init_replay(), block).ring
    chosen = rollouts.newest(agent.sampler, ring) if is_newest else rollouts.drawn(agent.sampler, ring, KEY, 4, 50)
    slot, goes_on = np.array(chosen.slot), np.array(chosen.goes_on[:-1])
    assert set(zip(slot[:-1][goes_on], slot[1:][goes_on], strict=True)) == {(0, 3), (3, 5), (1, 2), (2, 4)}


def test_on_policy_each_epoch_takes_each_of_the_newest_steps_once():
    loop = {"envs": 2, "block_rows": 4, "every": 2, "batch_size": 4}
    agent = tiny_agent(trace_decay=Schedule.constant(0.5), replay={"on_policy": True}, loop=loop)

    def run(state, replay):
        for _ in range(2):
            state, replay = agent.observe(state, replay, block_of(np.zeros((4, 2), int), 0, False), KEY)
        return agent.cache(state.actor, Replay(replay.ring, None), KEY, jnp.int32(0)).slot

    first, second = run_once(run, agent.init(KEY), agent.init_replay()).reshape(2, 8).tolist()
    assert sorted(first) == sorted(second) == list(range(6, 14)) and first != second
    assert agent.acting_lag == 0


@pytest.mark.parametrize(
    "options",
    [
        {"distribution": "c51"},
        {"n_step": 2},
        {"munchausen": True},
        {"replay": {"prioritized": True}},
        {"net": {"memory": 4}},
    ],
)
def test_what_has_no_lambda_return_is_refused(options):
    with pytest.raises(reverie.InputError, match=r"Use agent\.trace_decay none"):
        tiny_agent(trace_decay=Schedule.constant(0.5), **options)


class Corridor(gymnasium.Env):
    """Action 1 moves on, and 0 goes back to the start. The sixth move in a row pays 0.001."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.age = 0
        return 0, {}

    def step(self, action):
        self.place, self.age = (self.place + 1) * int(action), self.age + 1
        return self.place % 6, 1e-3 * (self.place == 6), self.place == 6, self.age == 30, {}


@pytest.mark.parametrize(
    ("preset", "steps", "overrides"),
    [("auto", 6_000, {}), ("auto", 6_000, {"agent.distribution": "hl-gauss"}), ("pqn", 60_000, {})],
)
def test_a_late_and_tiny_reward_is_found_and_valued(preset, steps, overrides, tmp_path):
    overrides = overrides | {"agent.gamma": 0.9, "agent.trace": "watkins"}
    policy = reverie.load(reverie.train(preset, f"{__file__}:Corridor", steps=steps, out=tmp_path, overrides=overrides))
    assert policy(np.arange(6)).all()
    np.testing.assert_allclose(policy.values(np.arange(6))[:, 1], 1e-3 * 0.9 ** np.arange(5, -1, -1), rtol=0.05)


@pytest.mark.parametrize("preset", ["auto", "pqn"])
@pytest.mark.parametrize("env", ["CartPole-v1", f"{__file__}:Corridor"])
def test_a_resumed_run_has_the_same_bits(preset, env, tmp_path):
    settings = {"steps": 3072, "seeds": 2, "overrides": {"eval.episodes": 0, "log.every": 1500, "train.threads": 1}}
    whole = reverie.train(preset, env, out=tmp_path / "whole", **settings)
    assert reverie.train(preset, env, out=tmp_path / "parts", callbacks=[lambda _: True], **settings).steps < 3000
    seen = np.ones(4) if env == "CartPole-v1" else 3
    values = [reverie.load(run, 1).values(seen) for run in (whole, reverie.resume(tmp_path / "parts"))]
    np.testing.assert_array_equal(*values)
