import importlib.util

import gymnasium
import pytest

from reverie.config.layers import Layer
from reverie.envs.hosted.atari_scores import human_normalised
from reverie.envs.names.resolving import resolve_env
from reverie.errors import InputError
from reverie.settings.plan import make_plan


@pytest.mark.parametrize(
    ("env_id", "family"),
    [
        ("ALE/Pong-v5", "atari"),
        ("ale_py:ALE/Pong-v5", "atari"),
        ("PongNoFrameskip-v4", "atari"),
        ("Pong-v4", "atari"),
        ("Pong", "atari"),
        ("ALE/Pong", "atari"),
        ("MinAtar/Seaquest-v0", "minatar"),
        ("MountainCar-v0", ""),
        ("drifting_env:Drift", ""),
    ],
)
def test_ids_have_their_family(env_id, family):
    assert resolve_env(env_id).family == family


@pytest.mark.parametrize(
    ("env_id", "nearest"),
    [
        ("ALE/Pnog-v5", "ALE/Pong-v5"),
        ("Pong-v5", "ALE/Pong-v5"),
        ("BrakoutNoFrameskip-v4", "BreakoutNoFrameskip-v4"),
        ("MinAtar/Asterics-v1", "MinAtar/Asterix-v1"),
    ],
)
def test_an_unknown_game_gets_the_nearest(env_id, nearest):
    with pytest.raises(InputError, match=f"Did you mean '{nearest}'"):
        make_plan("dqn", env_id, [])


@pytest.mark.parametrize(("env_id", "extra"), [("ALE/Pong-v5", "atari"), ("MinAtar/Breakout-v1", "minatar")])
def test_a_missing_extra_gets_its_command(env_id, extra, monkeypatch):
    monkeypatch.delitem(gymnasium.registry, env_id, raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install -e ".\[{extra}\]"'):
        make_plan("dqn", env_id, [])


def test_atari_settings_are_refused_elsewhere():
    with pytest.raises(InputError, match="do nothing for CartPole-v1"):
        make_plan("dqn", "CartPole-v1", [Layer("test", {"atari.sticky": 0.25})])


@pytest.mark.parametrize(
    ("env_id", "score", "expected"),
    [
        ("ALE/Pong-v5", 14.6, 1),
        ("PongNoFrameskip-v4", -20.7, 0),
        ("RoadRunnerNoFrameskip-v4", 9600, 9588.5 / 7833.5),
        ("ALE/Tetris-v5", 3, None),
        ("MinAtar/Breakout-v0", 3, None),
    ],
)
def test_human_normalised_scores(env_id, score, expected):
    assert human_normalised(env_id, score) == pytest.approx(expected)
