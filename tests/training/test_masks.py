import itertools

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from envs.brief_runs import episodes, train_briefly
from gymnasium.spaces import Discrete, MultiDiscrete

import reverie


class Strict(gymnasium.Env):
    """Draws a mask for each dimension at every step, and raises on a forbidden action.

    Two actions are allowed at a time. The higher pays 0, and the lower loses the gap: 1 or 2, and 4/3 on average.
    """

    observation_space = Discrete(1)
    action_space = MultiDiscrete([2, 3], start=[1, 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.next_info()

    def step(self, action):
        if not all(mask[choice - 1] for mask, choice in zip(self.masks, action, strict=True)):
            raise ValueError(f"{action} is forbidden")
        highest = 1 + np.flatnonzero(self.masks[1])[-1]
        return 0, float(action[1] - highest), False, False, self.next_info()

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
    settings |= {"agent.gamma": 0, "eval.episodes": 40}
    return train_briefly(Strict, tmp_path_factory.mktemp("strict"), settings, steps=800)


def test_warm_up_exploration_and_evaluation_obey_the_mask(strict_run):
    returns = [row["return"] for row in episodes(strict_run)]
    assert len(returns) == 80
    # At ε = 0.5 a learned policy takes the lower action in a quarter of the steps, and random play in half of them.
    learned = pytest.approx(-10 / 4 * 4 / 3, abs=1)  # three standard errors; random play scores -6.7
    assert np.mean(returns[-40:]) == learned
    assert strict_run.eval_returns[0] == learned


def test_the_loaded_policy_takes_the_best_allowed_action(strict_run):
    policy, pairs = reverie.load(strict_run), [[first, second] for first in (1, 2) for second in (1, 2, 3)]
    assert policy([0] * 6, action_mask=np.eye(6)).tolist() == pairs
    values = policy.values(0)
    assert policy(0, action_mask=values < values.max()).tolist() == pairs[np.argsort(values)[-2]]
    for first, (second, highest) in itertools.product((1, 2), [([1, 1, 0], 2), ([1, 0, 1], 3), ([0, 1, 1], 3)]):
        assert policy(0, action_mask=([first == 1, first == 2], second)).tolist() == [first, highest]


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
