import itertools
import subprocess
import sys

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from reverie.config.layers import Layer
from reverie.errors import InputError
from reverie.settings.plan import make_plan


def returns(size, **kwargs):
    env, totals = gymnasium.make("DeepSea-v0", size=size, **kwargs), {}
    for actions in itertools.product((0, 1), repeat=size):
        env.reset(seed=0)
        steps = [env.step(action) for action in actions]
        assert [step[2] for step in steps] == [False] * (size - 1) + [True]
        assert all(step[0] in env.observation_space for step in steps)
        totals[actions] = round(sum(step[1] for step in steps), 6)
    return totals


def test_one_way_down_pays_and_the_mapping_hides_it():
    first, second = returns(5), returns(5, mapping_seed=1)
    # A way with k moves to the right costs k / 500, and there are C(5, k) of them.
    assert sorted(first.values()) == [-0.008] * 5 + [-0.006] * 10 + [-0.004] * 10 + [-0.002] * 5 + [0, 0.99]
    assert max(first, key=first.get) != max(second, key=second.get)


@pytest.mark.parametrize("env_id", ["DeepSea-v0", "Maze-v0"])
def test_gymnasium_accepts_it(env_id):
    env = gymnasium.make(env_id, render_mode="rgb_array")
    check_env(env)
    assert env.render().shape[2] == 3


@pytest.mark.parametrize(
    "modules", ["reverie, gymnasium", "gymnasium, reverie", "reverie.envs.names.registration, gymnasium"]
)
def test_importing_reverie_registers_it_without_loading_jax(modules):
    program = f"import {modules}, sys; gymnasium.spec('DeepSea-v0'); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_it_stays_native_with_arguments_and_a_limit():
    plan = make_plan("dqn", "DeepSea-v0", [Layer("test", {"env.kwargs": {"size": 7}, "env.max_steps": 3})])
    assert plan.config.env.native and plan.source.native.max_steps == 3 and plan.source.spaces.code_sizes == (50,)


def test_a_bad_size_is_refused():
    with pytest.raises(InputError, match="size 0"):
        make_plan("dqn", "DeepSea-v0", [Layer("test", {"env.kwargs": {"size": 0}})])


def test_a_users_own_environment_of_the_same_name_gets_none_of_its_settings(monkeypatch):
    assert make_plan("dqn", "DeepSea-v0", []).config.net.embedding
    monkeypatch.setitem(gymnasium.registry, "DeepSea-v0", EnvSpec("DeepSea-v0", "drifting_env:Drift"))
    assert make_plan("dqn", "DeepSea-v0", []).config.net.embedding is None
