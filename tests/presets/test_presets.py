import itertools

import pytest

from reverie.config.layers import pin_schedules, stack
from reverie.presets import Preset, load_preset, preset_names
from reverie.settings.config import RunConfig


@pytest.mark.parametrize("name", preset_names())
def test_every_table_of_a_preset_holds_valid_settings(name):
    preset = load_preset(name)
    families = {family for file in preset.lineage for family in file.get("family", {})}
    assert preset.summary
    for family in {"vector", *families}:
        for env_id in ("", *preset.tuned_for):
            config = stack(RunConfig, preset.layers(family, env_id))
            assert pin_schedules(config, config.train.steps).net.hidden


# Optimiser, rate, epsilon, norm, capacity, warm-up, period, target period, n, last ε knot, sticky, life loss.
PUBLISHED = {
    "dqn": ("rmsprop", 2.5e-4, 9.765625e-6, None, 10**6, 50_000, 4, 10_000, 1, (10**6, 0.1), None, True),
    "c51": ("adam", 2.5e-4, 3.125e-4, 10, 10**6, 50_000, 4, 10_000, 1, (10**6, 0.01), None, True),
    "rainbow": ("adam", 6.25e-5, 1.5e-4, 10, 10**6, 20_000, 4, 8_000, 3, (0, 0), None, True),
    "qr-dqn": ("adam", 5e-5, 3.125e-4, 10, 10**6, 50_000, 4, 10_000, 1, (10**6, 0.01), None, True),
    "iqn": ("adam", 5e-5, 3.125e-4, None, 10**6, 20_000, 4, 10_000, 1, (10**6, 0.01), None, True),
    "m-dqn": ("adam", 5e-5, 3.125e-4, None, 10**6, 20_000, 4, 8_000, 1, (250_000, 0.01), 0.25, False),
    "m-iqn": ("adam", 5e-5, 3.125e-4, None, 10**6, 20_000, 4, 8_000, 1, (250_000, 0.01), 0.25, False),
    "der": ("adam", 1e-4, 1.5e-4, 10, 10**5, 1_600, 1, 2_000, 20, (0, 0), None, True),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_atari_settings_are_the_published_ones(name):
    config = stack(RunConfig, load_preset(name).layers("atari"))
    agent, optimiser, train = config.agent, config.optimiser, config.train
    [(_, rate)] = optimiser.learning_rate.knots
    assert (
        *(optimiser.kind, rate, optimiser.epsilon, optimiser.max_norm, config.replay.capacity, train.warmup),
        *(train.every, agent.target_period, agent.n_step, agent.epsilon.knots[-1]),
        *(config.atari.sticky, config.atari.life_loss),
    ) == PUBLISHED[name]
    assert (agent.rewards, train.batch_size, config.env.frame_stack, config.net.layer_norm) == ("clip", 32, 4, False)
    assert not agent.unbiased_mean
    assert agent.distribution != "c51" or (agent.atoms, agent.support) == (51, (-10, 10))


def test_a_name_may_have_capitals_and_underscores():
    assert load_preset("QR_DQN").name == "qr-dqn"


@pytest.mark.parametrize(("family", "env_id", "n_step"), [("vector", "", 2), ("image", "", 3), ("image", "Maze", 5)])
def test_tuning_beats_the_family_which_beats_the_algorithm(family, env_id, n_step):
    parent = {"agent.n_step": 1, "family": {"image": {"agent.n_step": 3}}, "tuned": {"Maze": {"agent.n_step": 4}}}
    child = {"agent.n_step": 2, "tuned": {"Maze": {"agent.n_step": 5}}}
    assert stack(RunConfig, Preset("child", (parent, child)).layers(family, env_id)).agent.n_step == n_step


@pytest.mark.parametrize("name", preset_names())
def test_schedules_span_the_steps_asked_for_and_leave_a_rate_for_more(name):
    preset = load_preset(name)
    tuned_for = [own for own in preset.tuned_for if not own.startswith("ALE/")]  # Atari's schedules are in steps
    for family, env_id in itertools.product(("vector", "image", "pixels", "minatar"), ("", *tuned_for)):
        config = stack(RunConfig, preset.layers(family, env_id))
        short, long = (pin_schedules(config, steps) for steps in (10_000, 10_000_000))
        assert short.agent.epsilon.knots[-1][0] <= 10_000 and short.replay.importance_exponent.knots[-1][0] <= 10_000
        last_step, last_rate = long.optimiser.learning_rate.knots[-1]
        assert last_step in (0, 10_000_000) and last_rate > 0


def test_auto_is_fast_rainbow_on_atari():
    auto, fast = (stack(RunConfig, load_preset(name).layers("atari")) for name in ("auto", "fast-rainbow"))
    assert auto == fast


def test_auto_knows_no_task_by_its_name():
    assert load_preset("auto").tuned_for == load_preset("pqn").tuned_for == ["DistShift-v0"]
    assert all(key.startswith("eval.") for key in load_preset("auto").merged()["tuned"]["DistShift-v0"])
