"""What an agent may ask of every collector: several updates a step, fresh weights, and actions with factors."""

from typing import Any, NamedTuple

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, run_once, tiny_agent

import reverie
from reverie.storage.checkpoints import load_checkpoint
from reverie.storage.folder import RunFolder

STEPS, CYCLE = 60, 20
SETTINGS = {"train.every": 2, "train.warmup": 0, "replay.capacity": 100, "eval.episodes": 1, "env.num_envs": 1}


class Dials(reverie.NativeEnv):
    """Pays its two dials as the digits of a number."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.MultiDiscrete([2, 3], start=[1, 5])

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state, (10 * action[0] + action[1]).astype(jnp.float32), jnp.bool_(True)

    def observe(self, state):
        return state


class Log(NamedTuple):
    updates: Any
    draws: Any
    steps: Any


class Probe(reverie.Agent):
    """Notes each update's key and step, and stores with each action how many updates its actor had seen."""

    blueprint: reverie.Blueprint = eqx.field(static=True)
    lag: int = eqx.field(static=True)
    factored = True

    @property
    def acting_lag(self):
        return self.lag

    def init(self, key):
        return Log(jnp.int32(0), jnp.zeros(3 * STEPS), jnp.zeros(3 * STEPS, jnp.int32))

    def init_replay(self):
        return self.blueprint.sampler().empty(self.blueprint.spaces.blank(), {"seen": np.int32(0)}, factors=2)

    def act(self, actor, carry, observation, key, step, mode):
        count, sizes = len(observation.age), jnp.array(self.blueprint.spaces.actions.sizes)
        action = (
            jax.random.randint(key, (count, 2), 0, sizes)
            if mode is reverie.Mode.TRAIN
            else jnp.tile(sizes - 1, (count, 1))
        )
        return reverie.Decision(action, extras={"seen": jnp.full(count, actor.updates)})

    def values(self, actor, carry, observation):
        return jnp.zeros((len(observation.age), 6))

    def observe(self, state, replay, block, key):
        return state, self.blueprint.sampler().add(replay, block)

    def learn(self, state, replay, key, step):
        at, batch = state.updates, self.blueprint.sampler().sample(replay, key, 4, step)
        error = jnp.abs(batch.window.rewards[:, 0] - batch.window.action @ jnp.array([10, 1]) - 15).max()
        log = Log(at + 1, state.draws.at[at].set(jax.random.uniform(key)), state.steps.at[at].set(step))
        return log, replay, {"loss": jnp.where(error > 0, jnp.nan, 0)}  # which stops the run


def collect(collector, out, lag):
    settings = SETTINGS | {"agent.kind": f"{__file__}:Probe", "agent.kwargs": {"lag": lag}, "train.updates": 3}
    if collector != "live":
        settings["env.native"] = collector == "compiled"
        assert reverie.train("dqn", f"{__file__}:Dials", steps=STEPS, out=out, overrides=settings).eval_returns[0] == 27
        return
    with reverie.Learner("dqn", Dials.observation_space, Dials.action_space, out=out, overrides=settings) as learner:
        for _ in range(STEPS):
            first, second = learner.act(0)
            learner.observe(0, 10 * first + second, True)


@pytest.mark.parametrize(
    ("collector", "lag", "seen"),
    [
        ("compiled", 1, [0, 30, 60]),
        ("hosted", 1, [0, 0, 30]),
        ("hosted", 0, [0, 30, 60]),
        ("live", 1, [0, 0, 30]),
        ("live", 0, [0, 30, 60]),
    ],
)
def test_updates_lag_and_factors_reach_the_agent_from_each_collector(collector, lag, seen, tmp_path):
    collect(collector, tmp_path, lag)
    saved = {
        name.removeprefix("seed-0/learner/"): own for name, own in load_checkpoint(RunFolder(tmp_path)).arrays.items()
    }
    assert saved["agent/updates"] == 90 == len(set(saved["agent/draws"][:90].tolist()))
    assert saved["agent/steps"][:90].tolist() == np.repeat(np.arange(2, STEPS + 1, 2), 3).tolist()
    assert saved["replay/ring/extras/seen"][:STEPS, 0].tolist() == np.repeat(seen, CYCLE).tolist()
    assert {tuple(row) for row in saved["replay/ring/action"][:STEPS, 0].tolist()} == set(np.ndindex(2, 3))
    assert reverie.load(tmp_path)(0).tolist() == [2, 7]


def test_the_target_is_copied_once_a_period_however_many_updates_share_a_step():
    agent, key = tiny_agent(target_period=2, loop={"updates": 3, "block_rows": 4}), jax.random.key(0)

    def run():
        learner = agent.observe(agent.init(key), agent.init_replay(), block_of(np.zeros((4, 1), int), 1, True), key)

        def update(learner, step):
            state, replay, _ = agent.learn(*learner, key, step)
            return (state, replay), eqx.tree_equal(state.target, state.actor.online)

        return jax.lax.scan(update, learner, jnp.repeat(jnp.arange(1, 5), 3))[1]

    assert np.flatnonzero(run_once(run)).tolist() == [5, 11]
