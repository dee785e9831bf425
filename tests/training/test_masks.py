import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly
from gymnasium.spaces import Discrete, MultiDiscrete

import reverie


class Strict(gymnasium.Env):
    """Draws a mask for each dimension at every step, and raises on a forbidden action."""

    observation_space = Discrete(1)
    action_space = MultiDiscrete([2, 3], start=[1, 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.next_info()

    def step(self, action):
        if not all(mask[choice - 1] for mask, choice in zip(self.masks, action, strict=True)):
            raise ValueError(f"{action} is forbidden")
        return 0, float(action.sum()), False, False, self.next_info()

    def next_info(self):
        self.masks = (self.np_random.permutation([1, 0]), self.np_random.permutation([1, 1, 0]))
        return {"action_mask": self.masks}


class Forced(reverie.NativeEnv):
    """Two steps that look alike: only action 0, which pays 1, and then only action 1, which pays -1.

    Action 0 is worth 1 - γ. A target that ignored the mask would take it for ever, and reach 1 / (1 - γ).
    """

    observation_space = Discrete(1)
    action_space = Discrete(3)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state + 1, jnp.where(action == state, 1.0 - 2 * state, -100.0), state == 1

    def observe(self, state):
        return 0

    def action_mask(self, state):
        return (jnp.arange(3) == state) & (state < 2)


@pytest.fixture(scope="module")
def strict_run(tmp_path_factory):
    settings = {"env.max_steps": 10, "env.num_envs": 2, "agent.epsilon": 0.5, "agent.eval_epsilon": 0.5}
    return train_briefly(Strict, tmp_path_factory.mktemp("strict"), settings | {"eval.episodes": 10}, steps=600)


def test_warm_up_exploration_and_evaluation_obey_the_mask(strict_run):
    assert len(episodes(strict_run)) == 60
    assert 20 <= strict_run.eval_returns[0] <= 50


def test_the_loaded_policy_takes_the_best_allowed_action(strict_run):
    policy, pairs = reverie.load(strict_run), [[first, second] for first in (1, 2) for second in (1, 2, 3)]
    assert policy([0] * 6, action_mask=np.eye(6)).tolist() == pairs
    values = policy.values(0)
    assert policy(0, action_mask=values < values.max()).tolist() == pairs[np.argsort(values)[-2]]
    assert policy(0, action_mask=([1, 0], [0, 1, 0])).tolist() == [1, 2]


def test_the_loaded_policy_misses_its_mask(strict_run):
    with pytest.raises(reverie.InputError, match="Pass action_mask"):
        reverie.load(strict_run)(0)


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [(0, [0] * 6, "allows nothing"), ([0, 0], [[1] * 6], "1 action masks for 2"), ([0, 0], True, "1 flags for 6")],
)
def test_the_loaded_policy_refuses_a_wrong_mask(strict_run, observation, mask, message):
    with pytest.raises(reverie.InputError, match=message):
        reverie.load(strict_run)(observation, action_mask=mask)


@pytest.mark.parametrize(("preset", "native"), [("double-dqn", False), ("m-dqn", True)])
def test_targets_obey_the_mask(tmp_path, preset, native):
    run = train_briefly(Forced, tmp_path, {"env.native": native, "eval.episodes": 2}, preset=preset, steps=1500)
    assert {row["return"] for row in episodes(run)} == {0}
    assert run.eval_returns == {0: 0}
    np.testing.assert_allclose(reverie.load(run).values(0)[:2], [0.1, -1], atol=0.05)
