"""gymnax's interface, before and since its version 1.0, on a small environment that has known answers."""

import dataclasses
import sys
import types
from importlib.machinery import ModuleSpec
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly
from made_envs import source_of

import reverie
from reverie import InputError
from reverie.envs.config import EnvConfig


@dataclasses.dataclass(frozen=True)
class Params:
    goal: int = 2
    max_steps_in_episode: int = 3


class State(NamedTuple):
    time: int
    cell: int


def box(shape):
    return types.SimpleNamespace(low=0, high=jnp.full(shape, 9.0), shape=shape, dtype=jnp.float32)


class Old:
    """Action 1 moves towards the goal, and every step pays 1. It shows [time, cell]."""

    default_params = Params()

    def observation_space(self, params):
        return box((2,))

    def action_space(self, params):
        return types.SimpleNamespace(n=2)

    def reset_env(self, key, params):
        return jnp.zeros(2), State(0, 0)

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.cell + action)
        return jnp.array(state, jnp.float32), state, 1.0, self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return (state.cell >= params.goal) | (state.time >= params.max_steps_in_episode)

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        *stepped, reward, done, info = self.step_env(key, state, action, params)
        return *restarted(done, self.reset_env(key, params), stepped), reward, done, info


def restarted(done, first, stepped):
    return jax.tree.map(lambda *leaves: jnp.where(done, *leaves), tuple(first), tuple(stepped))


class New:
    default_params, observation_space, action_space = Params(), Old.observation_space, Old.action_space
    reset_env, step_env, reset = Old.reset_env, Old.step_env, Old.reset

    def is_terminal(self, state, params):
        return state.cell >= params.goal

    def is_truncated(self, state, params):
        return state.time >= params.max_steps_in_episode

    def step(self, key, state, action, params):
        shown, state, reward, terminated, _ = self.step_env(key, state, action, params)
        truncated = self.is_truncated(state, params)
        following = restarted(terminated | truncated, self.reset_env(key, params), (shown, state))
        return *following, reward, terminated, truncated, {"final_observation": shown}


class OldOnNew(New):
    is_terminal = Old.is_terminal


class OwnLimit(New):
    default_params = Params(max_steps_in_episode=1)

    def is_truncated(self, state, params):
        return state.time >= 3


class Doubling:
    """A wrapper, which doubles the rewards."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, action, params):
        shown, state, reward, *rest = self._env.step(key, state, action, params)
        return shown, state, 2 * reward, *rest


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("kind", [Old, New, OldOnNew, OwnLimit])
def test_a_time_limit_truncates_with_the_last_observation_and_a_real_end_terminates(kind, is_wrapped):
    source = source_of(EnvConfig(), lambda: Doubling(kind()) if is_wrapped else kind())
    assert source.max_steps == (None if kind is OwnLimit else 3)
    pool, key, [instance] = source.native, jax.random.key(0, impl="threefry2x32"), source.instances(1)
    actions = jnp.array([[0, 1], [1, 0], [0, 1]])  # the second reaches the goal just at the limit
    _, steps = jax.lax.scan(lambda envs, action: pool.step(envs, action, key), pool.reset(key, 2), actions)
    assert steps.terminated.tolist() == [[False, False], [False, False], [False, True]]
    assert steps.truncated.tolist() == [[False, False], [False, False], [True, False]]
    assert steps.next_observation.vector[:, 0].tolist() == [[1, 0], [2, 1], [3, 1]]
    assert (steps.reward == 1 + is_wrapped).all()
    instance.reset(0)
    for action in (0, 1, 0):
        instance.send(action)
        result = instance.receive()
    assert (result.frame.vector.tolist(), result.terminated, result.truncated) == ([3, 1], False, True)


def test_a_run_uses_the_given_parameters_and_the_user_s_limit_in_the_compiled_loop(tmp_path):
    assert source_of(EnvConfig(max_steps=2), Old).native.max_steps == 2
    settings = {"env.max_steps": 5, "eval.episodes": 2}
    with pytest.warns(reverie.ReverieWarning, match="cannot be imported again"):
        run = train_briefly(lambda: (Old(), Params(goal=99)), tmp_path, settings, steps=120)
    assert {row["length"] for row in episodes(run)} == {5} == set(run.eval_returns.values())
    assert "native = true" in (tmp_path / "config.toml").read_text()


def test_its_spaces_become_gymnasium_s():
    class Nested(New):
        def observation_space(self, params):
            pair = types.SimpleNamespace(spaces=[box((2,)), types.SimpleNamespace(n=4)])
            return types.SimpleNamespace(spaces={"pair": pair})

        def reset_env(self, key, params):
            return {"pair": (jnp.zeros(2), 0)}, State(0, 0)

        def step_env(self, *arguments):
            shown, state, *rest = super().step_env(*arguments)
            return {"pair": (shown, state.time)}, state, *rest

    pair = gymnasium.spaces.Tuple([gymnasium.spaces.Box(0, 9, (2,), np.float32), gymnasium.spaces.Discrete(4)])
    assert source_of(EnvConfig(), Nested).instances(1)[0].env.observation_space == gymnasium.spaces.Dict(pair=pair)
    with pytest.raises(InputError, match="is continuous"):
        source_of(EnvConfig(), type("Continuous", (New,), {"action_space": lambda *_: box(())}))


def test_an_id_names_one_that_gymnax_has_registered(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(InputError, match="pip install gymnax"):
        source_of(EnvConfig(id="gymnax/Line-v0"))
    gymnax = types.SimpleNamespace(__spec__=ModuleSpec("gymnax", None), registered_envs=["Line-v0"])
    gymnax.make = lambda name, limit: (New(), Params(max_steps_in_episode=limit))
    monkeypatch.setitem(sys.modules, "gymnax", gymnax)
    assert source_of(EnvConfig(id="gymnax/Line-v0", kwargs={"limit": 7})).max_steps == 7
    with pytest.raises(InputError, match="Did you mean 'gymnax/Line-v0'"):
        source_of(EnvConfig(id="gymnax/Lane-v0"))
