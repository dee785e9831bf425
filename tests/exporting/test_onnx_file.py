import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from run_folders import train_tiny
from untrained import untrained

import reverie
from reverie.cli.main import run as run_command
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.pictures import shrunk
from reverie.exporting import pictures
from reverie.exporting.step import NO_ACTION

EXAMPLES = Path(__file__).parents[2] / "examples"
WITHOUT_JAX = """
import json, sys
sys.modules["jax"] = sys.modules["reverie"] = None
import numpy, onnxruntime
print(json.dumps(onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))[0].tolist()))
"""


class Chase(gymnasium.Env):
    """Move a paddle to a ball, which is shown as a Dict or as an image with its channels first."""

    def __init__(self, as_image=False):
        self.as_image, self.action_space = as_image, spaces.Discrete(3, start=-1)
        parts = spaces.Dict(ball=spaces.Discrete(20, start=5), paddle=spaces.Box(0, 1900, (1,)))
        self.observation_space = spaces.Box(0, 255, (3, 20, 20), np.uint8) if as_image else parts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = self.np_random.integers(20, size=2)
        return self.step(0)[0], {}

    def step(self, action):
        reward, self.paddle = action * np.sign(self.ball - self.paddle), np.clip(self.paddle + action, 0, 19)
        image = self.np_random.integers(30, size=(3, 20, 20), dtype=np.uint8)
        image[0, :, self.ball :] = image[1, :, self.paddle :] = 255
        seen = image if self.as_image else {"ball": self.ball + 5, "paddle": np.float32([100 * self.paddle])}
        return seen, float(reward), self.np_random.random() < 0.2, False, {}


class Dials(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(Chase())
        self.action_space = spaces.MultiDiscrete([3, 2], start=[-1, 4])

    def step(self, action):
        return self.env.step(action[0])


def exported(run, out):
    assert run_command(["export", str(run), "--out", str(out)]) == 0
    return out


def played(env, count):
    """Each observation of random play, with its info and whether it begins an episode."""
    (observation, info), is_first = env.reset(seed=1), True
    env.action_space.seed(1)
    for _ in range(count):
        yield observation, info, is_first
        observation, _, terminated, truncated, info = env.step(env.action_space.sample())
        if is_first := terminated or truncated:
            observation, info = env.reset()


def as_feed(observations):
    if isinstance(observations[0], dict):
        return {f"observation.{key}": np.array([own[key] for own in observations]) for key in observations[0]}
    if isinstance(observations[0], tuple):
        return {f"observation.{index}": np.array(own) for index, own in enumerate(zip(*observations, strict=True))}
    array = np.array(observations)
    return {"observation": array.astype(np.int64) if array.shape[1:] == (5, 5, 3) else array}


@pytest.mark.parametrize(
    ("preset", "make"),
    [("rainbow", lambda: gymnasium.make("CartPole-v1")), ("iqn", Chase), ("dqn", lambda: Chase(as_image=True))],
    ids=["vector", "dict", "image"],
)
@pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")
def test_onnx_runtime_without_jax_picks_the_same_actions_on_a_thousand_observations(tmp_path, preset, make):
    run = train_tiny(tmp_path / "run", {"optimiser.learning_rate": 3e-3}, preset, make, steps=1200)
    observations = [observation for observation, _, _ in played(make(), 1000)]
    np.savez(tmp_path / "feed.npz", **as_feed(observations))
    command = [sys.executable, "-c", WITHOUT_JAX, exported(run.folder, tmp_path / "policy.onnx"), tmp_path / "feed.npz"]
    actions, policy = json.loads(subprocess.check_output(command)), reverie.load(run)
    assert actions == [policy(observation) for observation in observations] and len(set(actions)) > 1


@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("muesli", "CartPole-v1", {"env.frame_stack": 3, "net.elapsed_steps": True}),
        ("bootstrapped", "Blackjack-v1", {"env.frame_stack": 2, "ensemble.prior_scale": 1, "ensemble.heads": 3}),
        ("bebu-ids", "Taxi-v4", {"ensemble.eval_rule": "ids", "net.embedding": 4}),
        ("qr-dqn", Dials, {"net.hidden": [2**15, 4]}),
        ("dyna", "DistShift-v0", {"net.set_layers": 1}),
        ("muesli", "CartPole-v1", {"env.pixels": True, "env.action_plane": True}),
    ],
)
def test_every_kind_of_policy_plays_its_episodes_alike(tmp_path, preset, env, settings):
    file = untrained(tmp_path, preset, env, settings)
    session, policy = onnxruntime.InferenceSession(exported(file, tmp_path / "policy.onnx")), reverie.load(file)
    ports, renders = {port.name: port for port in session.get_inputs()}, settings.get("env.pixels")
    assert ("memory" in ports) == bool(renders or "env.frame_stack" in settings)
    kwargs = (
        {"size": 5, "actions": "v2"} if env == "DistShift-v0" else {"render_mode": "rgb_array" if renders else None}
    )
    instance, state = gymnasium.make(env, **kwargs) if isinstance(env, str) else env(), {}
    for observation, info, is_first in played(instance, 40):
        if is_first:
            policy.reset()
            state = {"memory": np.zeros((1, ports["memory"].shape[1]), np.float32)} if "memory" in ports else {}
        observation, mask = instance.render() if renders else observation, info.get("action_mask")
        masks = {} if mask is None else {"action_mask": mask[None] > 0}
        action, values, *memory = session.run(None, as_feed([observation]) | state | masks)
        state = dict(zip(state, memory, strict=True))
        assert values[0] == pytest.approx(policy.values(observation), rel=1e-3, abs=1e-4)
        assert action[0].tolist() == np.asarray(policy(observation, mask)).tolist()


@pytest.mark.parametrize(("grey", "size"), [(True, (36, 48)), (False, (7, 130)), (True, ())])
def test_pictures_shrink_to_the_same_bytes_as_in_training(grey, size):
    picture, config = (
        np.random.default_rng(0).integers(256, size=(100, 120, 3), dtype=np.uint8),
        EnvConfig(grey=grey, pixel_size=size),
    )
    assert (
        jax.jit(lambda own: pictures.shrunk(own, config))(picture.astype(np.float32)) == shrunk(picture, config)
    ).all()


def test_a_file_is_replaced_only_on_request(tmp_path, capsys):
    file, out = untrained(tmp_path, "dqn", "CartPole-v1", {}), tmp_path / "policy.onnx"
    out.write_text("mine")
    assert run_command(["export", str(file), "--out", str(out)]) == 2
    assert "--replace" in capsys.readouterr().err and out.read_text() == "mine"
    assert run_command(["export", str(file), "--out", str(out), "--replace"]) == 0
    assert "observation: float32 [batch, 4]" in capsys.readouterr().out and out.stat().st_size > 100


class Gated(Chase):
    def step(self, action):
        return (*super().step(action)[:4], {"action_mask": np.int8([0, 1, 1])})

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.int8([0, 1, 1])}


def test_a_row_that_the_policy_would_refuse_gets_no_action_and_spoils_no_other(tmp_path):
    file = untrained(tmp_path, "dqn", Gated, {"env.frame_stack": 2, "net.embedding": 4})
    session = onnxruntime.InferenceSession(exported(file, tmp_path / "policy.onnx"))
    feed = {
        "observation.ball": np.array([24, 24, 24, 24, 25, 4]),
        "observation.paddle": np.float32([[1], [np.nan], [-np.inf], [1], [1], [1]]),
        "action_mask": np.array([[0, 1, 1]] * 3 + [[0, 0, 0]] + [[0, 1, 1]] * 2, bool),
        "memory": np.zeros((6, session.get_inputs()[-1].shape[1]), np.float32),
    }
    actions, values, memory = session.run(None, feed)
    assert actions.tolist() == [reverie.load(file)({"ball": 24, "paddle": [1]}, [0, 1, 1])] + [NO_ACTION] * 5
    assert np.isfinite(values[0]).all() and np.isnan(values[1:]).all()
    assert memory[0].any() and not memory[1:].any()


@pytest.mark.parametrize(
    ("error", "status"), [(AttributeError("no ClosedJaxpr"), 1), (NotImplementedError("No plugins for 'eig'"), 2)]
)
def test_a_torso_is_blamed_only_for_an_operation_that_the_converter_lacks(tmp_path, monkeypatch, capsys, error, status):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("jax2onnx.to_onnx", fail)
    file = untrained(tmp_path, "dqn", "CartPole-v1", {"net.torso": f"{EXAMPLES}/torso.py:Residual"})
    assert run_command(["export", str(file), "--out", str(tmp_path / "policy.onnx")]) == status
    message = capsys.readouterr().err
    assert str(error) in message and ("Residual" in message) == (status == 2) != (jax.__version__ in message)
