"""Values as people type them after a flag."""

import pytest

from reverie import InputError
from reverie.config.fields import Schedule, Share
from reverie.config.layers import Layer, stack
from reverie.config.values import Words
from reverie.settings.config import RunConfig


def typed(key, text):
    section, name = key.split(".")
    return getattr(getattr(stack(RunConfig, [Layer("flags", {key: Words(text.split())})]), section), name)


@pytest.mark.parametrize(
    ("key", "text", "meant"),
    [
        ("train.steps", "100k", 100_000),
        ("train.steps", "1M", 1_000_000),
        ("train.steps", "1e5", 100_000),
        ("train.steps", "1.1M", 1_100_000),
        ("train.steps", "100_000", 100_000),
        ("train.stop_at_return", "\N{MINUS SIGN}110", -110.0),
        ("optimiser.max_norm", "None", None),
        ("agent.double", "", True),
        ("env.native", "False", False),
        ("net.hidden", "64 32", (64, 32)),
        ("net.hidden", "[64,32]", (64, 32)),
        ("agent.support", "-10 10", (-10.0, 10.0)),
        ("agent.epsilon", "0.1", Schedule(((0, 0.1),))),
        ("agent.epsilon", "0:1, 10k:0.5, 50%:0", Schedule(((0, 1.0), (10_000, 0.5), (Share(0.5), 0.0)))),
        ("env.kwargs", "size=20 map=4x4 wet=False at=(1,2)", {"size": 20, "map": "4x4", "wet": False, "at": (1, 2)}),
        ("env.kwargs", 'a={"on":true} b={"on":True} c={on=true}', {name: {"on": True} for name in "abc"}),
        ("agent.kwargs", 'day=2024-01-31 bus=1#2 size="4k"', {"day": "2024-01-31", "bus": "1#2", "size": "4k"}),
        ("agent.kwargs", "low=\N{MINUS SIGN}1 none=[null]", {"low": -1, "none": [None]}),
    ],
)
def test_a_value_means_what_was_typed(key, text, meant):
    assert repr(typed(key, text)) == repr(meant)


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("train.steps", "many", "not a number"),
        ("checkpoint.seconds", "5m", "not a number"),
        ("train.steps", "100,000", "has a comma"),
        ("train.steps", "100.000", "may mean thousands"),
        ("train.steps", "1e999999999", "not"),
        ("train.steps", "100 000", "several values"),
        ("train.steps", "", "is empty"),
        ("net.hidden", "1,024", "has a comma"),
        ("agent.support", "0,5", "has a comma"),
        ("agent.double", "maybe", "neither true nor false"),
        ("agent.distribution", "c52", "Did you mean 'c51'"),
        ("agent.epsilon", "0:1 10:2", "out of range"),
        ("agent.epsilon", "0:1 10", "not a schedule"),
        ("env.kwargs", "size", "not a table"),
        ("env.kwargs", "mass=0,5", "has a comma"),
        ("env.kwargs", "config={on=True}", "not valid TOML, Python or JSON"),
        ("env.kwargs", "sizes=[a,b]", "not valid TOML, Python or JSON"),
        ("env.kwargs", "wet=FALSE", "may be text or a value"),
        ("env.kwargs", "size=10k", "may be text or a value"),
        pytest.param("env.kwargs", "a=" + "[" * 100_000 + "]" * 100_000, "not valid", id="too-deep-to-parse"),
        pytest.param("env.kwargs", "a=" + "[" * 40 + "]" * 40, "nested more than", id="deep"),
    ],
)
def test_a_bad_value_gets_its_key_and_the_cause(key, text, cause):
    with pytest.raises(InputError, match=f"flags: {key} = .*{cause}"):
        typed(key, text)
