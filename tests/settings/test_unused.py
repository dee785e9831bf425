import warnings

import pytest

import reverie
from reverie.config.layers import Layer, as_tables
from reverie.settings.plan import make_plan


def planned(preset, settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plan = make_plan(preset, "CartPole-v1", [Layer("test", settings)])
    plan.source.close()
    return plan.config, [str(own.message) for own in caught if own.category is reverie.ReverieWarning]


@pytest.mark.parametrize(
    ("preset", "key", "value", "switch"),
    [
        ("dqn", "agent.atoms", 7, {"agent.distribution": "c51"}),
        ("dqn", "replay.priority_exponent", 0.9, {"replay.prioritized": True}),
        ("dqn", "net.noise_scale", 0.2, {"net.noisy": True}),
        ("muesli", "muesli.horizon", 9, {"muesli.returns": "monte-carlo"}),
        ("dqn", "optimiser.epsilon_in_root", True, {"optimiser.kind": "RMSProp"}),
        ("dyna-star", "dyna.rate_scale", 2, {"dyna.model": "dense"}),
    ],
)
def test_a_change_that_another_setting_turns_off_gets_a_warning(preset, key, value, switch):
    [message] = planned(preset, {key: value})[1]
    assert message.startswith(f"{key} will do nothing without")
    assert planned(preset, {key: value} | switch)[1] == []


@pytest.mark.parametrize("preset", ["dqn", "rainbow", "m-iqn", "ob2i", "dyna", "muesli"])
def test_a_run_s_own_complete_config_gets_none(preset):
    assert planned(preset, as_tables(planned(preset, {})[0]))[1] == []


def test_turning_a_part_off_says_nothing_of_the_preset_s_settings_for_it():
    assert planned("rainbow", {"agent.distribution": "scalar", "net.noisy": False})[1] == []


def test_an_optax_optimiser_takes_no_epsilon_and_muesli_no_loss_term():
    [message] = planned("dqn", {"optimiser.kind": "optax:sgd", "optimiser.epsilon": 0.1})[1]
    assert message == "optimiser.epsilon will do nothing without optimiser.kind adam or rmsprop."
    [message] = planned("muesli", {"agent.loss_term": "terms.py:term"})[1]
    assert message.startswith("agent.loss_term will do nothing without an agent that learns action values")


def test_muesli_is_never_told_to_turn_on_what_it_would_refuse():
    [message] = planned("muesli", {"agent.atoms": 7, "agent.cosines": 7, "net.noise_scale": 0.2})[1]
    assert message.startswith("agent.cosines, net.noise_scale") and "Muesli is not" in message


def test_dropping_a_variant_that_does_not_exist_gets_a_warning():
    assert planned("dqn", {"eval.variants.ood25": False})[1] == ["The preset has no variant 'ood25' to drop."]


def test_more_steps_than_a_stored_schedule_was_sized_for_get_a_warning(tmp_path):
    stored = {"optimiser.learning_rate": "0:1e-3, 100:1e-5", "net.torso": f"{tmp_path / 'absent.py'}:Torso"}
    with (
        pytest.warns(reverie.ReverieWarning, match="falls to 1e-05 by step 100 of 2,000"),
        pytest.raises(reverie.InputError),
    ):
        reverie.train("dqn", "CartPole-v1", steps=2000, out=tmp_path / "run", overrides=stored)
