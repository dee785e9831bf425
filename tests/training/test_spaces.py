"""Whole runs on awkward spaces and awkward environments."""

import gymnasium
import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly
from envs.toy_tasks import Licensed, Sampled
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

import reverie

EVERYTHING = Dict(
    cameras=Tuple([Box(0, 255, (3, 17, 23), np.uint8), Box(0, 255, (131, 133, 1), np.uint8)]),
    board=Box(0, 1, (5, 7, 2), bool),
    depth=Box(0, 900, (16, 19), np.float64),
    body=Dict(joints=Box(-1, 1, (2, 3), np.float64), parts=Tuple([Discrete(3, start=-1), MultiBinary(4)])),
    tiles=MultiDiscrete([[200, 3], [4, 5]], np.uint8),
)


def everything():
    return Sampled(EVERYTHING, Discrete(3, start=10))


class Careless(gymnasium.Env):
    """Pays 1 for the pair that matches its cue. It reuses its buffer, leaves its bounds and pays in NumPy."""

    observation_space = Box(0, 1, (1,))
    action_space = MultiDiscrete([2, 2], start=[1, -1])

    def __init__(self):
        self.buffer = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = self.np_random.choice([200, 300])
        return self.buffer, {}

    def step(self, action):
        is_right = action.tolist() == ([1, 0] if self.buffer[0] == 200 else [2, -1])
        self.buffer[:] = 250
        return self.buffer, np.float32(is_right), np.True_, np.False_, {}


def test_a_nested_space_of_every_kind_trains_and_loads(tmp_path):
    seen = []
    settings = {"replay.capacity": 64, "train.warmup": 20, "train.batch_size": 4, "eval.episodes": 1}
    run = train_briefly(everything, tmp_path, settings, steps=40, callbacks=[seen.append])
    assert seen[-1].metrics["gradient_norm"] > 0
    assert run.eval_returns == {0: 5}

    EVERYTHING.seed(0)
    policy, shown = reverie.load(run), [EVERYTHING.sample() for _ in range(2)]
    alone = [policy.values(one) for one in shown]
    assert policy(shown[0]) == 10 + alone[0].argmax()
    for batch in (shown, concatenate(EVERYTHING, shown, create_empty_array(EVERYTHING, 2))):
        np.testing.assert_allclose(policy.values(batch), alone, atol=1e-5)


def test_a_careless_environment_with_paired_actions_is_learned(tmp_path):
    policy = reverie.load(train_briefly(Careless, tmp_path, steps=1500))
    assert policy([200]).tolist() == [1, 0]
    assert policy([[200], [300]]).tolist() == [[1, 0], [2, -1]]
    np.testing.assert_allclose(policy.values([[200], [300]]), [[0, 1, 0, 0], [0, 0, 1, 0]], atol=0.1)


def test_a_simulator_with_one_instance_trains_without_evaluation(tmp_path):
    run = train_briefly(Licensed, tmp_path, {"env.max_steps": 10})
    assert [row["length"] for row in episodes(run)] == [10] * 30
    assert not Licensed.open_instances


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "Taxi", "CliffWalking-v1"])
def test_gymnasiums_text_tasks_train(tmp_path, name):
    seen = []
    run = train_briefly(name, tmp_path, {"eval.episodes": 1, "eval.max_steps": 20}, callbacks=[seen.append])
    assert seen[-1].metrics["gradient_norm"] > 0
    env, policy = gymnasium.make(name), reverie.load(run)
    shown = [env.reset(seed=seed)[0] for seed in range(3)]
    assert policy(shown, "all").tolist() == [policy(one, "all") for one in shown]
    assert policy(shown[0], "all") in env.action_space


def test_minigrid_trains_with_its_mission(tmp_path):
    pytest.importorskip("minigrid")
    run = train_briefly("MiniGrid-Fetch-5x5-N2-v0", tmp_path, steps=200)
    assert episodes(run)
    env, policy = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0"), reverie.load(run)
    shown = env.reset(seed=0)[0]
    assert policy(shown) in env.action_space
    values = [policy.values(shown | {"mission": f"get a {colour} key"}) for colour in ("red", "blue")]
    assert (values[0] != values[1]).any()
