import contextlib

import ale_py
import gymnasium
import numpy as np
import pytest
from made_envs import source_of
from PIL import Image

from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.hosted.atari import AtariGame, settled
from reverie.envs.names.games import atari_spec
from reverie.errors import InputError
from reverie.settings.plan import open_env


def game(env_id, render_mode=None, **settings):
    return contextlib.closing(AtariGame(atari_spec(env_id), AtariConfig(**settings), render_mode))


@pytest.mark.parametrize("env_id", ["ALE/SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4"])
def test_a_step_is_four_frames_of_the_plain_emulator_pooled_and_resized(env_id):
    plain = ale_py.ALEInterface()
    plain.setFloat("repeat_action_probability", 0)
    plain.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    plain.reset_game()
    rewards = []
    with game(env_id, sticky=0.0, noops=0) as env:
        env.reset(seed=0)
        for action in np.random.default_rng(0).integers(6, size=200):
            frame, reward, *_ = env.step(action)
            played = [(plain.act(plain.getMinimalActionSet()[action]), plain.getScreenGrayscale()) for _ in range(4)]
            assert reward == sum(own for own, _ in played)
            rewards.append(reward)
    assert max(rewards) > 1, "rewards must be raw"
    pooled = np.maximum(played[-1][1], played[-2][1]).reshape(210, 160)
    # Each pixel is the mean of 2.5 rows and 160 / 84 columns.
    expected = pooled.repeat(2, axis=0).repeat(21, axis=1).reshape(84, 5, 84, 40).mean(axis=(1, 3))
    np.testing.assert_allclose(frame, expected, atol=1)


@pytest.mark.parametrize(
    ("env_id", "settings", "expected"),
    [
        ("ALE/Pong-v5", {}, (0.25, 0)),
        ("PongNoFrameskip-v4", {}, (0, 30)),
        ("PongNoFrameskip-v4", {"sticky": 0.25}, (0.25, 0)),
        ("ALE/Pong-v5", {"sticky": 0, "noops": 5}, (0, 5)),
    ],
)
def test_the_id_decides_sticky_actions_unless_a_setting_does(env_id, settings, expected):
    assert settled(AtariConfig(**settings), atari_spec(env_id)) == expected


def test_sticky_actions_follow_the_seed_and_the_picture_follows_the_game():
    def play(seed):
        env.reset(seed=seed)
        return np.array([env.step(2 + step % 2)[0] for step in range(60)])

    with game("ALE/Pong-v5", "rgb_array") as env:
        other, first, again = play(1), play(0), play(0)
        shrunk = Image.fromarray(env.render()).convert("L").resize((84, 84), Image.Resampling.BOX)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    errors = [np.abs(np.asarray(shrunk, float) - frames[-1]).sum() for frames in (first, other)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("life_loss", [True, False])
def test_a_lost_life_is_flagged_and_the_game_goes_on(life_loss):
    source = source_of(EnvConfig(id="BreakoutNoFrameskip-v4"), atari=AtariConfig(life_loss=life_loss))
    with contextlib.closing(source):
        [instance], outcomes = source.instances(1), []
        instance.reset(0)
        while not (outcomes and outcomes[-1].terminated):
            instance.send(1)
            outcomes.append(instance.receive())
    assert sum(outcome.life_lost for outcome in outcomes) == 4 * life_loss, "the fifth life ends the game"
    assert [outcome.frame.age for outcome in outcomes] == list(range(1, len(outcomes) + 1))


def test_a_game_is_truncated_at_its_frame_limit_and_may_have_all_actions():
    with game("ALE/Pong-v5", max_frames=40, full_actions=True) as env:
        env.reset(seed=0)
        assert [env.step(17)[2:4] for _ in range(10)] == [(False, False)] * 9 + [(False, True)]


def test_fire_at_reset_launches_the_ball():
    def lives_after_idling(fire_reset):
        with game("BreakoutNoFrameskip-v4", fire_reset=fire_reset) as env:
            env.reset(seed=0)
            return [env.step(3)[4]["lives"] for _ in range(80)][-1]

    assert (lives_after_idling(False), lives_after_idling(True)) == (5, 4)


def test_sticky_actions_do_not_drop_the_fire_at_reset():
    def has_launched(seed):
        env.reset(seed=seed)
        return [env.step(3)[4]["lives"] for _ in range(80)][-1] == 4

    with game("ALE/Breakout-v5", fire_reset=True, sticky=0.5) as env:
        assert all(map(has_launched, range(4)))


@pytest.fixture
def register(monkeypatch):
    def register(game="pong", max_episode_steps=None, **kwargs):
        spec = gymnasium.envs.registration.EnvSpec(
            "Mine-v0", "ale_py.env:AtariEnv", max_episode_steps=max_episode_steps, kwargs={"game": game, **kwargs}
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register


def test_a_users_id_keeps_its_actions_and_its_limits(register):
    source = open_env(register(full_action_space=True, frameskip=2, max_episode_steps=100), [])
    assert (source.family, source.spaces.actions.count, source.max_steps) == ("atari", 18, 50)
    assert open_env(register(max_num_frames_per_episode=400), []).max_steps == 100
    assert settled(AtariConfig(), atari_spec(register()))[0] == 0.25, "ALE's own default"


def test_a_users_id_that_shows_the_memory_is_an_ordinary_environment(register):
    source = open_env(register(obs_type="ram"), [])
    assert (source.family, [part.shape for part in source.spaces.parts]) == ("", [(128,)])


def test_a_users_id_keeps_its_mode_and_difficulty_and_its_frames_are_made_alike(register):
    def play(render_mode=None, **kwargs):
        with game(register("space_invaders", **kwargs), render_mode, sticky=0.0, noops=0) as env:
            env.reset(seed=0)
            steps = [env.step(action) for action in np.random.default_rng(0).integers(6, size=60)]
            return np.array([step[0] for step in steps], int), [step[1:] for step in steps], env.render()

    usual, same = play("rgb_array"), play("rgb_array", mode=0, difficulty=0)
    np.testing.assert_allclose(same[0], usual[0], atol=1)
    assert same[1] == usual[1] and np.array_equal(same[2], usual[2])
    for other in (play(mode=1), play(difficulty=1)):
        assert np.abs(other[0] - usual[0]).max() > 20


def test_cropping_keeps_rows_18_to_101_of_110():
    with game("PongNoFrameskip-v4", "rgb_array", crop=True) as env:
        frame, _ = env.reset(seed=0)
        grey = np.asarray(Image.fromarray(env.render()).convert("L"))
    expected = grey.repeat(11, axis=0).repeat(21, axis=1).reshape(110, 21, 84, 40).mean(axis=(1, 3))[18:102]
    np.testing.assert_allclose(frame, expected, atol=2)


def test_keyword_arguments_point_to_the_settings():
    with pytest.raises(InputError, match=r"given frameskip.*atari\.sticky"):
        source_of(EnvConfig(id="ALE/Pong-v5", kwargs={"frameskip": 4}))
