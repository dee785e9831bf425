import argparse

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from reverie.envs.names.resolving import resolve_env
from reverie.settings.factories import factory_name, name_in_script


def test_a_factory_is_named_by_the_code_and_the_values_that_it_uses():
    def name(factory, reward=1, padding="", **arguments):
        script = {"__name__": "__main__", "gymnasium": gymnasium, "flags": argparse.Namespace(**arguments)}
        exec(f"{padding}class Maze(gymnasium.Env):\n    def step(self, action): return {reward}", script)
        return factory_name(eval(factory, script))

    first = name("lambda: Maze(flags.size)", size=5, seed=0)
    assert first.startswith("Maze ") and name("lambda: Maze(flags.size)", padding="\n\n", size=5, seed=1) == first
    others = [name("lambda: Maze(flags.size)", size=6), name("lambda: Maze(flags.size)", reward=2, size=5)]
    others += [name(f"lambda: gymnasium.make('{own}')") for own in ("CartPole-v1", "Acrobot-v1")]
    assert len({first, *others}) == 5


def test_the_objects_and_arrays_that_a_factory_holds_are_part_of_its_name():
    class Maker:
        def __init__(self, prices):
            self.prices = prices

        def __call__(self):
            return self.prices

    class Sealed:
        def __array__(self, *_, **__):
            raise TypeError("It is on another device.")

    first, same, other = (factory_name(Maker(np.arange(3) * step)) for step in (1, 1, 2))
    assert first == same != other and factory_name(Maker(Sealed())) == ""


def test_an_id_that_a_script_registers_is_named_by_what_it_stands_for(monkeypatch):
    def name(entry_point, **kwargs):
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", entry_point, kwargs=kwargs))
        return name_in_script(resolve_env("Mine-v0"))

    lake, pole = "gymnasium.envs.toy_text:FrozenLakeEnv", "gymnasium.envs.classic_control:CartPoleEnv"
    gymnasium.make("FrozenLake-v1"), gymnasium.make("CartPole-v1")
    assert name(lake) == name(lake) and len({name(lake), name(lake, map_name="8x8"), name(pole)}) == 3
    assert name_in_script(resolve_env("CartPole-v1")) == "" != name_in_script(resolve_env(lambda: None))


def name_of(cell, **values):
    script = {"__name__": "__main__", "argparse": argparse, **values}
    exec(f"import functools\n{cell}", script)
    return factory_name(script["Own"])


@pytest.mark.parametrize(
    "cell",
    [
        "class Own:\n    @property\n    def price(self): return EDIT",
        "class Own:\n    @functools.cached_property\n    def price(self): return EDIT",
        "class Own:\n    _PRICE = EDIT",
        "own = argparse.Namespace(size=1, price=EDIT)\ndef cost(x): return x.price\nOwn = lambda: own.size + cost(own)",
        "own = argparse.Namespace(size=1, price=EDIT)\nOwn = lambda: own.size + getattr(own, 'price')",
        "own = argparse.Namespace(size=1, price=EDIT)\nOwn = lambda: (own.size, vars(own))",
    ],
)
def test_any_edit_to_what_a_factory_reads_changes_its_name(cell):
    first, same, other = (name_of(cell.replace("EDIT", value)) for value in "112")
    assert first == same != other


def test_a_global_that_only_shares_an_attributes_name_is_no_part_of_a_factory():
    cell = "class Own:\n    def step(self): return self.day"
    assert name_of(cell, day=1) == name_of(cell, day=2) != ""
