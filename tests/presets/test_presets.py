import pytest

from reverie.config.layers import pin_schedules, stack
from reverie.presets import Preset, load_preset, preset_names
from reverie.training.config import RunConfig


@pytest.mark.parametrize("name", preset_names())
def test_every_table_of_a_preset_holds_valid_settings(name):
    preset = load_preset(name)
    families = {family for file in preset.lineage for family in file.get("family", {})}
    assert preset.summary
    for family in {"vector", *families}:
        for env_id in ("", *preset.tuned_for):
            config = stack(RunConfig, preset.layers(family, env_id))
            assert pin_schedules(config, config.train.steps).net.hidden


def test_a_name_may_have_capitals_and_underscores():
    assert load_preset("QR_DQN").name == "qr-dqn"


@pytest.mark.parametrize(("family", "env_id", "n_step"), [("vector", "", 2), ("image", "", 3), ("image", "Maze", 5)])
def test_tuning_beats_the_family_which_beats_the_algorithm(family, env_id, n_step):
    parent = {"agent.n_step": 1, "family": {"image": {"agent.n_step": 3}}, "tuned": {"Maze": {"agent.n_step": 4}}}
    child = {"agent.n_step": 2, "tuned": {"Maze": {"agent.n_step": 5}}}
    assert stack(RunConfig, Preset("child", (parent, child)).layers(family, env_id)).agent.n_step == n_step
