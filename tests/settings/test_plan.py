import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from reverie import InputError, ReverieWarning
from reverie.config.layers import Layer, as_tables, read_layers, replace, value_of
from reverie.config.needs import ENVIRONMENT
from reverie.presets import load_preset, preset_names
from reverie.settings import policy_file
from reverie.settings.config import RunConfig
from reverie.settings.plan import make_plan, reopen
from reverie.settings.unused import keys_needing
from reverie.settings.without_env import config_for_spaces

VECTOR, IMAGE = Box(-1, 1, (4,)), Box(0, 255, (40, 32, 4), np.uint8)


def for_spaces(preset, *tables, space=VECTOR):
    layers = [Layer("test", table) for table in (*tables, {"env.streams": 3})]
    return config_for_spaces(preset, layers, space, Discrete(2))


def for_env(preset, env, settings):
    plan = make_plan(preset, env, [Layer("test", settings)])
    plan.source.close()
    return plan


@pytest.mark.parametrize("name", preset_names())
def test_what_the_spaces_choose_never_changes_how_the_environment_is_made(name):
    preset = load_preset(name)
    before = read_layers(RunConfig, preset.layers())
    for family in ("vector", "image"):
        changed = {
            key for key, value in read_layers(RunConfig, preset.layers(family)).items() if before.get(key) != value
        }
        assert {key for key in changed if key.startswith("env.")} <= {"env.num_envs", "env.frame_stack"}


def test_an_environment_is_tried_once_in_the_form_that_the_preset_is_tuned_for(monkeypatch):
    from reverie.envs import source

    forms, make_env = [], source.make_env
    monkeypatch.setattr(
        source, "make_env", lambda config, *rest: forms.append(config.kwargs) or make_env(config, *rest)
    )
    for_env("set-dqn", "DistShift-v0", {})
    assert forms == [{"size": 5, "actions": "v2"}]


def test_more_updates_than_a_run_can_count_are_refused():
    plan = for_env("dqn", "CartPole-v1", {"train.steps": "200M", "train.updates": 10})
    with pytest.raises(InputError, match=r"train\.updates = 11 is more than 2,000,000,000"):
        for_env("dqn", "CartPole-v1", {"train.steps": "200M", "train.updates": 11})
    with pytest.raises(InputError, match="as far as a run can count"):
        reopen("dqn", replace(plan.config, {"train.steps": 300_000_000}), None)


def test_spaces_alone_get_what_an_environment_with_them_gets():
    cartpole = gymnasium.make("CartPole-v1")
    plan = for_env("rainbow", lambda: gymnasium.make("CartPole-v1"), {"train.steps": 1000})
    own = for_spaces("rainbow", {"train.steps": 1000}, space=cartpole.observation_space)
    assert own.spaces.parts == plan.source.spaces.parts
    assert own.config == replace(plan.config, {"env.streams": 3, "env.num_envs": 1, "env.native": False})


@pytest.mark.parametrize("preset", ["rainbow", "muesli-large"])
def test_without_an_environment_a_preset_s_settings_for_one_are_left_out(preset):
    config = for_spaces(preset, {"train.steps": 1001}, space=IMAGE).config
    assert all(value_of(config, key) == value_of(RunConfig(), key) for key in keys_needing(ENVIRONMENT))
    assert (config.train.steps, config.train.threads, config.env.streams) == (1001, 1, 3)
    assert config.net.hidden == read_layers(RunConfig, load_preset(preset).layers("image"))["net.hidden"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.kwargs", {"size": 3}),
        ("env.num_envs", 2),
        ("env.max_steps", 9),
        ("atari.size", 52),
        ("train.seeds", 2),
        ("train.stop_at_return", 0),
        ("log.info_keys", ["cost"]),
    ],
)
def test_without_an_environment_the_user_s_settings_for_one_are_refused(key, value):
    with pytest.raises(InputError, match=f"{key} = .* needs an environment"):
        for_spaces("dqn", {key: value})


def test_a_run_s_config_serves_without_its_environment_unless_that_changed_the_steps():
    stored = for_env("dqn", "CartPole-v1", {"env.num_envs": 4, "train.seeds": 2, "agent.gamma": 0.5}).config
    config = for_spaces("dqn", as_tables(stored)).config
    assert config.agent == stored.agent and (config.env.id, config.env.num_envs, config.train.seeds) == ("", 1, 1)
    assert for_spaces("dqn", as_tables(config)).config == config
    with pytest.raises(InputError, match=r"env\.frame_skip = 2 needs"):
        for_spaces("dqn", as_tables(replace(stored, {"env.frame_skip": 2})))


def test_without_an_environment_code_is_anchored_and_unused_settings_get_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(ReverieWarning, match=r"agent\.atoms will do nothing"):
        config = for_spaces("dqn", {"agent.loss_term": "own.py:term", "agent.atoms": 7}).config
    assert config.agent.loss_term == f"{tmp_path.resolve() / 'own.py'}:term"


def test_first_weights_are_read_once_and_bring_their_reading_where_it_fits(monkeypatch):
    other = for_spaces("qr-dqn", {"agent.unbiased_mean": False, "env.channels": "first"}, space=IMAGE)
    saved, reads = policy_file.SavedPolicy(other.config, other.spaces, {}, 0), []
    monkeypatch.setattr(policy_file, "read_policy", lambda run: reads.append(run) or saved)
    own = for_spaces("qr-dqn", {"train.init_from": "other"}, space=IMAGE)
    assert own.spaces == other.spaces != for_spaces("qr-dqn", space=IMAGE).spaces
    assert not own.config.agent.unbiased_mean and own.first_policy is saved
    assert not for_spaces("qr-dqn", {"train.init_from": "other"}).spaces.images
    assert for_env("qr-dqn", "CartPole-v1", {"train.init_from": "other"}).first_policy is saved
    assert reads == ["other"] * 3
