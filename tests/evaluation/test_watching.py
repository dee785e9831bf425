import importlib.util
import json

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from run_folders import train_tiny

from reverie.cli.main import run


class Fading(gymnasium.Env):
    """Seven steps, each drawn redder. It takes no render_mode."""

    observation_space, action_space = gymnasium.spaces.Discrete(8), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return self.age, self.np_random.random() + action, self.age == 7, False, {}

    def render(self):
        return np.tile(np.uint8([30 * self.age, 90, 200]), (40, 41, 1))


class Unseen(Fading):
    def render(self):
        return None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("watched"), env=f"{__file__}:Fading", steps=60).folder


def watch(folder, out, *flags):
    return run(["watch", str(folder), "--out", str(out), *flags])


def reds(path):
    if path.suffix == ".mp4":
        reader = imageio_ffmpeg.read_frames(str(path))
        width, height = next(reader)["size"]
        return [np.frombuffer(frame, np.uint8).reshape(height, width, 3)[50, 50, 0] for frame in reader]
    with Image.open(path) as gif:
        return [gif.seek(index) or gif.convert("RGB").getpixel((50, 50))[0] for index in range(gif.n_frames)]


@pytest.mark.parametrize("name", ["video.gif", "-a video.mp4"])
def test_the_video_shows_every_moment_of_the_first_evaluation_episode(folder, tmp_path, capsys, name):
    assert run(["eval", str(folder), "--episodes", "1", "--json"]) == 0
    score = json.loads(capsys.readouterr().out)["mean_return"]
    assert watch(folder, tmp_path / name) == 0
    assert f"7 steps, score {score:.6g}." in capsys.readouterr().out
    np.testing.assert_allclose(reds(tmp_path / name), 30 * np.arange(8), atol=6)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_video_can_stop_early(folder, tmp_path, capsys):
    assert watch(folder, tmp_path / "video.gif", "--steps", "2") == 0
    assert len(reds(tmp_path / "video.gif")) == 3 and "not over" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("kept.gif", (), "exists already"),
        ("video.avi", (), ".mp4 or .gif"),
        ("kept.gif/video.gif", (), "Cannot write"),
        ("video.gif", ("--steps", "0"), "--steps"),
        ("video.gif", ("--env", f"{__file__}:Unseen"), "draws no picture"),
        ("video.gif", ("--env", "CartPole-v1"), "spaces differ"),
    ],
)
def test_bad_input_writes_nothing(folder, tmp_path, capsys, name, flags, message):
    (tmp_path / "kept.gif").write_text("mine")
    assert watch(folder, tmp_path / name, *flags) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept.gif": "mine"}


def test_a_missing_extra_gets_its_command(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert watch(folder, tmp_path / "video.gif") == 2
    assert 'pip install -e ".[video]"' in capsys.readouterr().err
