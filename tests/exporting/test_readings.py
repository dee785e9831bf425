"""However an environment was read, the loaded policy and its ONNX file take what it gives and answer in its terms."""

import copy
import json
import re

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from untrained import untrained

import reverie
from reverie.cli.main import run as run_command
from reverie.exporting.step import NO_ACTION

NOW = 1_700_000_000


class Sampled(gymnasium.Env):
    """Shows random observations for a random time, and fails on an action that is foreign or forbidden."""

    observation_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert action in self.action_space and self.allows(action)
        observation, info = self.show()
        return observation, 0.0, self.np_random.random() < 0.3, False, info

    def show(self):
        return self.point(), {}

    def allows(self, action):
        return True

    def point(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def flags(self, count):
        return (self.np_random.permutation(count) < (count + 1) // 2).astype(np.int8)


class Clock(Sampled):
    """Numbers and categories that float32 cannot tell apart, with switches for actions."""

    observation_space = Dict(day=Discrete(3, start=2**40), time=Box(0, 2**62, (2,), np.int64))
    action_space = MultiBinary(3)

    def show(self):
        day, second, count = self.np_random.integers(3, size=3)
        return {"day": 2**40 + day, "time": np.array([NOW + second, count])}, {}


class MaskInside(Sampled):
    observation_space = Dict(action_mask=Box(0, 1, (5,), np.int8), observation=Box(-1, 1, (2,)))
    action_space = Box(-2, 2, (1,), np.int8)

    def show(self):
        self.mask = self.flags(5)
        return {"action_mask": self.mask, "observation": self.point()}, {}

    def allows(self, action):
        return self.mask[action[0] + 2]


class DimensionsInside(Sampled):
    observation_space = Dict(action_mask=Tuple([MultiBinary(2), MultiBinary(3)]), observation=Box(-1, 1, (2,)))
    action_space = Tuple([Discrete(2), Discrete(3, start=1)])

    def show(self):
        self.mask = self.flags(2), self.flags(3)
        return {"action_mask": self.mask, "observation": self.point()}, {}

    def allows(self, action):
        return self.mask[0][action[0]] and self.mask[1][action[1] - 1]


class MaskByMethod(Sampled):
    """Four flags, which by this convention are two for each dimension."""

    action_space = MultiDiscrete([2, 2])

    def show(self):
        self.mask = np.concatenate([self.flags(2), self.flags(2)]) > 0
        return self.point(), {}

    def action_masks(self):
        return self.mask

    def allows(self, action):
        return self.mask[action[0]] and self.mask[2 + action[1]]


class NamedActions(Sampled):
    action_space = Dict(arm=Discrete(3), grip=Discrete(2))

    def show(self):
        self.mask = {"arm": self.flags(3), "grip": self.flags(2)}
        return self.point(), {"action_mask": self.mask}

    def allows(self, action):
        return all(self.mask[key][action[key]] for key in action)


class NestedActions(Sampled):
    action_space = Tuple([Dict(gear=Box(1, 2, (2, 1), np.int16), horn=MultiBinary(1)), Discrete(2, start=-1)])


def mask_of(env, info):
    return env.action_masks() if isinstance(env, MaskByMethod) else info.get("action_mask")


def loaded(folder, env, settings):
    file = untrained(folder, "dqn", env, settings)
    assert run_command(["export", str(file), "--out", str(folder / "policy.onnx")]) == 0
    return reverie.load(file), onnxruntime.InferenceSession(folder / "policy.onnx")


def as_feed(session, given):
    """A batch of one, in the types that the file declares."""
    types, feed = {"float": np.float32, "double": np.float64, "int64": np.int64, "bool": bool}, {}
    for port in session.get_inputs():
        value = given
        for key in port.name.split("."):
            value = value[int(key) if key.isdigit() else key]
        feed[port.name] = np.array([value], types[port.type[7:-1]])
    return feed


@pytest.mark.parametrize("make", [Clock, MaskInside, DimensionsInside, MaskByMethod, NamedActions, NestedActions])
def test_both_give_the_same_allowed_action_of_the_environments_own_space(tmp_path, make):
    (policy, session), env = loaded(tmp_path, make, {}), make()
    observation, info = env.reset(seed=0)
    for _ in range(30):
        mask = mask_of(env, info)
        flags = np.outer(mask["arm"], mask["grip"]).ravel() if make is NamedActions else mask
        choices, values = session.run(None, as_feed(session, {"observation": observation, "action_mask": flags}))
        assert values[0] == pytest.approx(policy.values(observation), rel=1e-3, abs=1e-4)
        action = policy(observation, mask)
        assert choices.ravel().tolist() == np.concatenate(jax.tree.leaves(action), axis=None).tolist()
        observation, *_, info = env.step(action)


@pytest.mark.parametrize("make", [Clock, MaskInside, DimensionsInside, MaskByMethod, NamedActions, NestedActions])
def test_a_vector_environment_is_played_as_its_members_would_be_alone(tmp_path, make):
    file = untrained(tmp_path, "dqn", make, {"env.frame_stack": 2})
    envs, policy = SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP), reverie.load(file)
    alone, (observations, infos) = [copy.copy(policy) for _ in envs.envs], envs.reset(seed=0)
    for _ in range(12):
        masks = envs.call("action_masks") if make is MaskByMethod else infos.get("action_mask")
        values, actions = policy.values(observations), policy(observations, masks)
        for row, observation in enumerate(iterate(envs.observation_space, observations)):
            assert alone[row].values(observation) == pytest.approx(values[row], rel=1e-3, abs=1e-4)
            alone[row](observation, "all")
        observations, _, ended, _, infos = envs.step(actions)
        policy.reset(ended)
        for own, has_ended in zip(alone, ended, strict=True):
            own.reset(has_ended)


def test_neighbouring_large_numbers_have_values_of_their_own_even_with_64_bit_jax(tmp_path):
    with jax.enable_x64(True):
        policy, session = loaded(tmp_path, Clock, {})
        shown = [{"day": 2**40 + day, "time": [NOW + second, 0]} for day in (0, 1) for second in (0, 1)]
        values = policy.values(shown)
    exported = [session.run(None, as_feed(session, {"observation": own}))[1][0] for own in shown]
    assert len(np.unique(values.round(3), axis=0)) == 4 and exported == pytest.approx(values, abs=1e-4)


def test_a_mask_inside_the_observation_always_holds_and_is_checked(tmp_path):
    policy, session = loaded(tmp_path, MaskInside, {})
    for first in range(4):
        observation = {"action_mask": np.roll([1, 1, 0, 0, 0], first), "observation": [0.5, 0.5]}
        assert policy(observation, "all")[0] in (first - 2, first - 1)
        assert policy(observation, np.arange(5) != first).tolist() == [first - 1]
    for mask in ([0, 0, 0, 0, 0], [0, 2, 0, 0, 1], [0, 0.5, 0, 0, 1]):
        observation = {"action_mask": mask, "observation": [0.5, 0.5]}
        with pytest.raises(reverie.InputError, match="action_mask"):
            policy(observation)
        assert session.run(None, as_feed(session, {"observation": observation}))[0].tolist() == [[NO_ACTION]]


def test_a_mission_is_text_for_the_policy_and_numbered_words_for_the_file(tmp_path):
    policy, session = loaded(tmp_path, "MiniGrid-Fetch-5x5-N2-v0", {})
    words = json.loads(session.get_modelmeta().custom_metadata_map["observation.mission/words"])
    length = next(port.shape[1] for port in session.get_inputs() if port.name == "observation.mission")
    first = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0").reset(seed=0)[0]
    shown = [first | {"mission": text} for text in ("fetch a red key", "go get a blue ball")]
    values = policy.values(shown)
    assert (values[0] != values[1]).any()
    assert policy.values({key: [own[key] for own in shown] for key in first}) == pytest.approx(values)
    for observation, expected in zip(shown, values, strict=True):
        codes = [1 + words.index(word) for word in re.findall(r"\w+|[^\w\s]", observation["mission"])]
        feed = as_feed(session, {"observation": observation | {"mission": np.pad(codes, (0, length - len(codes)))}})
        assert session.run(None, feed)[1][0] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_actions_too_large_for_the_file_are_refused_and_still_load(tmp_path, capsys):
    file = untrained(tmp_path, "dqn", type("Far", (Sampled,), {"action_space": Discrete(2, start=2**40)}), {})
    assert run_command(["export", str(file), "--out", str(tmp_path / "policy.onnx")]) == 2
    assert "32 bits" in capsys.readouterr().err and reverie.load(file)([0, 0]) - 2**40 in (0, 1)
