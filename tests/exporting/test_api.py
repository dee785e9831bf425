"""`reverie.export`, and what its file says of itself."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from untrained import untrained

import reverie
from reverie.exporting.api import export

WITHOUT_THE_EXTRA = """
import sys
sys.modules["jax2onnx"] = sys.modules["onnxruntime"] = sys.modules["onnx"] = None
import reverie
from reverie.exporting.api import export
try:
    export("run", "policy.onnx")
except reverie.InputError as error:
    print(error)
"""


class Still(gymnasium.Env):
    observation_space = Dict(level=Box(-1, 1, (2,)), day=Discrete(7, start=1))
    action_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        return {"level": np.zeros(2, np.float32), "day": 1}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Named(Still):
    def get_action_meanings(self):
        return ["lower", "hold", 'höher "up"']


def described(file):
    session = onnxruntime.InferenceSession(file)
    entries = session.get_modelmeta().custom_metadata_map
    return session, {key: own if key in ("reset", "environment") else json.loads(own) for key, own in entries.items()}


def test_the_metadata_alone_is_enough_to_play(tmp_path):
    file = untrained(tmp_path, "dqn", Named, {"env.frame_stack": 2})
    (session, about), policy = described(export(file, str(tmp_path / "policy.onnx"))), reverie.load(file)
    assert list(about["inputs"]) == [port.name for port in session.get_inputs()]
    assert list(about["outputs"]) == [port.name for port in session.get_outputs()]
    assert "zeros" in about["reset"] and about["frame_skip"] == 1 and "environment" not in about
    day = about["inputs"]["observation.day"]
    assert (day["low"], day["high"]) == (1, 7)
    feed = {name: np.zeros([1, *own["shape"][1:]], own["dtype"]) for name, own in about["inputs"].items()}
    for today in range(day["low"], day["high"] + 1):
        feed["observation.day"][:] = today
        action, _, feed["memory"] = session.run(None, feed)
        label = about["action_labels"][0][about["action_numbers"][0].index(action[0])]
        assert label == Named().get_action_meanings()[1 + policy({"level": [0, 0], "day": today})]


@pytest.mark.parametrize(
    ("space", "settings", "numbers"),
    [
        (Discrete(3, start=-1), {}, [[-1, 0, 1]]),
        (Dict(arm=MultiDiscrete([2, 3], start=[5, 0]), grip=Discrete(2)), {}, [[5, 6], [0, 1, 2], [0, 1]]),
        (Box(0, np.float32([1, 0.2])), {"env.action_bins": 3}, np.float32([[0, 0.5, 1], [0, 0.1, 0.2]]).tolist()),
    ],
)
def test_without_names_an_action_is_labelled_by_its_own_values(tmp_path, space, settings, numbers):
    file = untrained(tmp_path, "dqn", type("Own", (Still,), {"action_space": space}), settings)
    session, about = described(export(file, tmp_path / "policy.onnx"))
    assert about["action_labels"] == about["action_numbers"] == numbers and "no memory" in about["reset"]
    [action] = session.run(["action"], {"observation.day": np.int64([3]), "observation.level": np.float32([[0, 1]])})
    assert all(own in listed for own, listed in zip(action.ravel().tolist(), numbers, strict=True))


@pytest.mark.parametrize(("labels", "numbers"), [([10, 20, 50], [10, 20, 50]), (["buy", "sell", "wait"], [0, 1, 2])])
@pytest.mark.filterwarnings("ignore::reverie.ReverieWarning")
def test_a_log_gives_its_labels(tmp_path, labels, numbers):
    rows = (f"{row % 7},{labels[row % 3]},{row % 2},{int(row % 10 == 9)}\n" for row in range(300))
    (tmp_path / "log.csv").write_text("stock,action,reward,terminated\n" + "".join(rows))
    run = reverie.fit("bc", tmp_path / "log.csv", steps=100, out=tmp_path / "run", overrides={"data.holdout": 0})
    session, about = described(export(run, tmp_path / "policy.onnx"))
    assert (about["action_labels"], about["action_numbers"], about["columns"]) == ([labels], [numbers], ["stock"])
    feed = {"observation": np.array([[3]], about["inputs"]["observation"]["dtype"])}
    assert labels[numbers.index(session.run(["action"], feed)[0][0])] == reverie.load(run)([3])


def test_a_game_names_itself_its_frame_and_its_actions(tmp_path):
    file = untrained(tmp_path, "dqn", "PongNoFrameskip-v4", {"atari.size": 42, "net.torso": "small"})
    _, about = described(export(file, tmp_path / "policy.onnx"))
    assert about["environment"] == "PongNoFrameskip-v4" and about["action_labels"][0][:2] == ["NOOP", "FIRE"]
    assert "emulator" in about["inputs"]["observation"]["meaning"]


def test_a_factory_gives_the_size_of_a_rendered_frame(tmp_path):
    def make(render_mode=None):
        return gymnasium.make("CartPole-v1", render_mode=render_mode)

    file = untrained(tmp_path, "dqn", make, {"env.pixels": True, "env.pixel_size": [20, 20]})
    with pytest.raises(reverie.InputError, match="`env`"):
        export(file, tmp_path / "policy.onnx")
    assert export(tmp_path, tmp_path / "policy.onnx", env=make) == tmp_path / "policy.onnx"
    assert described(tmp_path / "policy.onnx")[1]["inputs"]["observation"]["shape"] == ["batch", 400, 600, 3]


@pytest.mark.parametrize(("run", "out", "cause"), [(3, "a.onnx", "Give a Run"), ("run", None, "not a path")])
def test_an_argument_that_is_no_path_is_named(run, out, cause):
    with pytest.raises(reverie.InputError, match=cause):
        export(run, out)


def test_without_the_extra_it_says_how_to_install_it():
    assert '".[onnx]"' in subprocess.check_output([sys.executable, "-c", WITHOUT_THE_EXTRA], text=True)
