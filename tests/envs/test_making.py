import dataclasses
import importlib.util
import pickle
import sys

import gymnasium
import pytest
from envs.toy_tasks import Counter
from made_envs import env_of

from reverie import InputError, plugins
from reverie.envs.config import EnvConfig
from reverie.envs.names.catalogue import catalogue
from reverie.envs.names.resolving import resolve_env

SOURCE = """
import gymnasium

def make(map_name="4x4"):
    return gymnasium.make("FrozenLake-v1", map_name=map_name)

gymnasium.register("Lake-v3", entry_point=make)
"""


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_lake.py").write_text(SOURCE)
    yield tmp_path / "own_lake.py"
    sys.modules.pop("own_lake", None)
    gymnasium.registry.pop("Lake-v3", None)


@pytest.mark.parametrize("name", ["own_lake:make", "own_lake:Lake-v3", "own_lake.py:make", "own_lake.py:Lake-v3"])
def test_a_name_still_works_from_another_directory(lake, monkeypatch, name):
    path = list(sys.path)
    resolved = resolve_env(name)
    config = EnvConfig(resolved.id, resolved.search_path, kwargs={"map_name": "8x8"})
    monkeypatch.chdir(lake.parent.parent)
    sys.path[:] = path
    del sys.modules[gymnasium.registry.pop("Lake-v3").entry_point.__module__]
    assert env_of(config).observation_space.n == 64


def test_a_factory_is_recorded_if_it_can_be_imported(lake):
    imported = resolve_env(plugins.import_module("own_lake").make)
    assert (imported.id, imported.search_path) == ("own_lake:make", str(lake.parent))
    assert resolve_env(lambda: Counter()).id == ""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_factory_from_a_module_under_an_alias_is_recorded_by_its_file(lake):
    assert resolve_env(plugins.load("own_lake.py:make")).id == f"{lake}:make"


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CartPole", "DeepSea-v0", "MiniGrid-Empty-5x5-v0", "ALE/Pong-v5"])
def test_a_librarys_own_id_is_stock(name):
    assert resolve_env(name).is_stock


@pytest.mark.parametrize("name", ["Pond-v0", "FrozenLake-v1"])
def test_an_id_registered_by_hand_on_a_librarys_class_is_not_stock(name, monkeypatch):
    spec = dataclasses.replace(gymnasium.spec("FrozenLake-v1"), id=name, kwargs={"desc": ["SF", "HG"]})
    monkeypatch.setitem(gymnasium.registry, name, spec)
    resolved = resolve_env(name)
    assert not resolved.is_stock and not resolved.is_importable
    assert pickle.loads(pickle.dumps(resolved)).spec == gymnasium.registry[name] == spec


def test_an_instance_is_refused():
    with pytest.raises(InputError, match=r"lambda: MyEnv\(\)"):
        resolve_env(Counter())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "own_lake.py"}, r"own_lake\.py:make_env"),
        ({"id": "own_lake.py:maek"}, "Did you mean 'make'"),
        ({"id": "own_lake:Lake-v2"}, "Did you mean 'Lake-v3'"),
        ({"id": "own_lake.py:make", "kwargs": {"size": 3}}, r"'size'.*Check env\.kwargs"),
    ],
)
def test_a_wrong_name_is_explained(lake, settings, message):
    with pytest.raises(InputError, match=message):
        env_of(EnvConfig(**settings))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (sys.exit, "Could not make.*SystemExit"),
        (lambda: None, "returned None"),
        (lambda: importlib.import_module("pygame_of_mine"), "missing package.*pygame_of_mine"),
    ],
)
def test_a_wrong_factory_is_explained(factory, message):
    with pytest.raises(InputError, match=message):
        env_of(EnvConfig(), factory)


def test_minigrid_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    monkeypatch.delitem(gymnasium.registry, "MiniGrid-Empty-5x5-v0", raising=False)
    with pytest.raises(InputError, match=r'pip install -e "\.\[minigrid\]"'):
        env_of(EnvConfig(id="MiniGrid-Empty-5x5-v0"))


def test_lunar_lander_without_its_extra_says_how_to_install_it(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(InputError, match=r'pip install -e "\.\[box2d\]"'):
        env_of(EnvConfig(id="LunarLander-v3"))


def test_the_step_limit_replaces_a_registered_one():
    assert env_of(EnvConfig(id="CartPole-v1", max_steps=900)).spec.max_episode_steps == 900


@pytest.mark.parametrize("name", [name for name, remark in catalogue() if "extra" not in remark])
def test_each_listed_environment_has_discrete_actions(name):
    assert isinstance(env_of(EnvConfig(id=name)).action_space, gymnasium.spaces.Discrete)
