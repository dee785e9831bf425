import http
import tomllib

import pytest

from reverie import InputError
from reverie.config.layers import Layer, flat, pin_schedules, settings_of, stack, unpin_schedules
from reverie.settings.config import RunConfig
from reverie.settings.documents import document_layer, to_toml


def stacked(*tables):
    return stack(RunConfig, [Layer("test", table) for table in tables])


def test_a_later_layer_replaces_values_and_adds_to_tables():
    config = stacked(
        {"net": {"hidden": [1, 2]}, "agent.gamma": 0.5, "env.kwargs": {"a": 1, "b": 1}},
        {"net.hidden": [3], "env.kwargs.b": 2},
    )
    assert (config.net.hidden, config.agent.gamma, config.env.kwargs) == ((3,), 0.5, {"a": 1, "b": 2})


def test_shares_of_the_run_become_steps_in_rising_order():
    config = stacked({"agent.epsilon": "100:1, 25%:0"})
    assert pin_schedules(config, 2000).agent.epsilon.knots == ((100, 1.0), (500, 0.0))
    assert flat(unpin_schedules(pin_schedules(config, 2000)))["agent.epsilon"] == "100:1.0, 25%:0.0"
    with pytest.raises(InputError, match=r"agent\.epsilon go back in time"):
        pin_schedules(config, 200)


def test_an_argument_that_a_resumed_run_would_get_as_another_type_is_refused():
    with pytest.raises(InputError, match="pass it in a factory"):
        stacked({"env.kwargs.status": http.HTTPStatus.OK})


def test_printed_settings_are_complete_and_read_back_the_same():
    arguments = {"nothing": None, "pair": (1, 2), "nested": {"list": [1.5, "é"]}}
    config = pin_schedules(stacked({"env.kwargs": arguments, "optimiser.max_norm": None}), 1000)
    document = tomllib.loads(to_toml("dqn", config))
    printed = {f"{section}.{name}" for section, table in document.items() if isinstance(table, dict) for name in table}
    assert printed == settings_of(RunConfig).keys()
    again = stack(RunConfig, [document_layer("printed", document)])
    assert again == config and again.env.kwargs == arguments


@pytest.mark.parametrize("key", RunConfig.DROPPED)
@pytest.mark.parametrize("value", [False, True])
def test_a_dropped_setting_is_refused_except_in_stored_work(key, value):
    section, name = key.split(".")
    tables = {"train": {"steps": 7}, section: {name: value}}
    with pytest.raises(InputError, match=f"{key} is no longer a setting"):
        stack(RunConfig, [document_layer("own.toml", tables)])
    assert stack(RunConfig, [document_layer("stored", tables | {"format": 1})]) == stacked({"train.steps": 7})
