"""Whole runs from rendered frames, and of Muesli."""

import functools
import io

import gymnasium
import numpy as np
import pytest
from made_envs import env_of
from PIL import Image
from run_folders import assert_same_run, interrupt, train_tiny
from tensorboardX.proto.event_pb2 import Event

import reverie
from reverie.envs.config import EnvConfig

LAMP = f"{__file__}:Lamp"
PIXELS = {"env.pixels": True, "env.pixel_size": [4, 6], "env.grey": False, "env.frame_stack": 2, "net.torso": "minatar"}


class Lamp(gymnasium.Env):
    """Only the picture tells which side is lit. Each step pays for naming it, and for not repeating oneself."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(4, start=1)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.last, self.age = self.np_random.integers(2), 1, 0
        return 0, {}

    def step(self, action):
        reward = (action % 2 == self.side) and action != self.last
        self.side, self.last, self.age = self.np_random.integers(2), action, self.age + 1
        return 0, float(reward), self.age == 10, False, {}

    def render(self):
        if self.render_mode is None:
            return None
        picture = np.zeros((40, 60, 3), np.uint8)
        picture[:, 30 * self.side :][:, :25] = (200, 100, 40)
        return picture


class MaskedLamp(Lamp):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": [1, 1, 1, 0]}


class OldLamp(Lamp):
    def reset(self):
        return 0


def test_frames_are_averaged_by_area_and_come_with_the_number_of_the_last_action():
    env = env_of(EnvConfig(id=LAMP, pixels=True, pixel_size=(4, 6), grey=True, action_plane=True))
    assert env.reset(seed=0)[0][1] == 0
    (frame, number), *_ = env.step(3)
    grey = np.dot((200, 100, 40), (0.299, 0.587, 0.114))
    np.testing.assert_allclose(
        frame[..., 0], [np.roll([grey, grey, grey / 2, 0, 0, 0], 3 * env.unwrapped.side)] * 4, atol=1
    )
    assert number == 2
    assert env_of(EnvConfig(id=LAMP, pixels=True, pixel_size=())).observation_space.shape == (40, 60, 3)


@pytest.mark.shipped_compiler
def test_a_value_agent_learns_from_pictures_and_the_action_plane_and_its_policy_takes_what_is_rendered(tmp_path):
    settings = PIXELS | {"env.action_plane": True, "env.frame_stack": 1, "agent.gamma": 0, "agent.epsilon": 1}
    settings |= {
        "optimiser.learning_rate": "0:5e-3, 6k:5e-4",
        "replay.capacity": 2000,
        "train.batch_size": 32,
        "train.every": 2,
    }
    policy = reverie.load(train_tiny(tmp_path, settings | {"net.hidden": [32]}, env=LAMP, steps=6000))
    env, total = Lamp("rgb_array"), 0
    for seed in range(5):
        env.reset(seed=seed)
        policy.reset()
        total += sum(env.step(policy(env.render()))[1] for _ in range(10))
    assert total == 50
    assert policy.values(env.render()[..., 0]).shape == (4,), "a grey picture has no axis of channels"
    with pytest.raises(reverie.InputError, match=r"env\.render\(\)"):
        policy(0)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("drifting_env:Drift", PIXELS, "draws none"),
        ("drifting_env:Drift", {"log.images_every": 100}, "draws no picture"),
        (LAMP, {"env.action_plane": True}, "env.pixels is off"),
        (LAMP, {"muesli.unroll": 2}, "do nothing for the value agent"),
        (f"{__file__}:OldLamp", PIXELS, "old Gym API"),
        (LAMP, PIXELS | {"env.pixel_size": [8]}, "height, then the width"),
        (f"{__file__}:MaskedLamp", PIXELS | {"env.frame_skip": 2}, "mask has forbidden"),
        ("ALE/Pong-v5", PIXELS, "pixels anyway"),
    ],
)
def test_pixels_that_cannot_work_are_refused(env, settings, message, tmp_path):
    with pytest.raises(reverie.InputError, match=message):
        train_tiny(tmp_path / "run", settings, env=env)
    assert not (tmp_path / "run").exists()


def logged_pictures(folder):
    [file], pictures = folder.glob("tensorboard/seed-0/*"), {}
    stream = io.BytesIO(file.read_bytes())
    while header := stream.read(12):
        event = Event.FromString(stream.read(int.from_bytes(header[:8], "little") + 4)[:-4])
        for value in (value for value in event.summary.value if value.HasField("image")):
            pictures.setdefault(value.tag, {})[event.step] = Image.open(io.BytesIO(value.image.encoded_image_string))
    return pictures


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param("CartPole-v1", {"train.seeds": 2, "train.threads": 1}, marks=pytest.mark.shipped_compiler),
        (LAMP, PIXELS | {"log.images_every": 200}),
    ],
)
def test_muesli_resumes_exactly_and_logs_episodes_as_pictures(env, settings, tmp_path):
    settings = settings | {"muesli.roots": 3, "muesli.unroll": 1, "agent.atoms": 7}
    start = functools.partial(train_tiny, settings=settings, preset="muesli", env=env)
    whole = start(tmp_path / "whole").folder
    interrupt(functools.partial(start, tmp_path / "stopped"), 200)
    assert_same_run(reverie.resume(tmp_path / "stopped").folder, whole)
    pictures = logged_pictures(whole)
    tags = [f"{name}/step-{step}" for name in ("episode", "seen") for step in (0, 200, 400)] if env == LAMP else []
    assert {tag: list(steps) for tag, steps in pictures.items()} == {tag: list(range(11)) for tag in tags}
    assert env != LAMP or pictures["seen/step-0"][0].size == (6, 4)
