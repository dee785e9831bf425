"""Tiny tasks with candidates, factors, continuous actions, hidden state or risk, whose best policy is known."""

from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import reverie
from reverie.spaces.describe import describe_spaces
from reverie.spaces.structure import with_structure


def read(observation_space, action_space, candidates="auto", factored="auto", bins=None):
    declared = SimpleNamespace(observation_space=observation_space, action_space=action_space)
    return with_structure(describe_spaces(declared, bins=bins), candidates, factored, None)


class Rounds(gymnasium.Env):
    """Each step is a new draw, and the best action earns `best`."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.draw()

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.age = self.reward(action), self.age + 1
        observation, info = self.draw()
        return observation, float(reward), False, self.age == 7, info

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Offers(Rounds):
    """Take one of up to 40 offers for its price less its cost, or wait for nothing. Waiting is the first action."""

    observation_space = Dict(offers=Box(0, 200, (40, 2), np.float64), season=Discrete(3))
    action_space = Discrete(41)

    def draw(self):
        exists = np.arange(40) < self.np_random.integers(5, 41)
        self.offers = self.np_random.uniform(100, 110, (40, 2)) * exists[:, None]
        self.gains = np.append(0, self.offers @ [1, -1])
        self.best, self.mask = self.gains.max(), np.append(True, exists)
        return {"offers": self.offers, "season": self.age % 3}, {"action_mask": self.mask}

    def reward(self, action):
        assert self.mask[action]
        return self.gains[action]


class Gauges(Rounds):
    """Six gauges in their own units, and by chance six actions. The smallest gauge tells which is right."""

    observation_space, action_space = Dict(gauges=Box(0, 1e3, (6,)), day=Discrete(7)), Discrete(6)
    best = 1.0

    def draw(self):
        self.shares = self.np_random.random(6)
        return {"gauges": np.float32(self.shares * [1000, 0.05, 1, 20, 300, 5]), "day": self.age % 7}, {}

    def reward(self, action):
        return action == int(2 * self.shares[1])


class Dials(Rounds):
    """Set each of 40 dials to the number shown. One wrong setting of each is forbidden. There are 6^20 actions."""

    SIZES = np.array([2, 3] * 20)
    observation_space, action_space = Discrete(2), MultiDiscrete(SIZES, start=np.ones(40, int))
    best = 1.0

    def draw(self):
        self.shown = int(self.np_random.integers(2))
        self.wanted = (np.arange(40) // 2 + self.shown) % 2
        return self.shown, {"action_mask": np.array([1, 1, 1, 1, self.shown] * 20)}

    def reward(self, action):
        assert self.shown or (action < 3).all()
        return (action - 1 == self.wanted).mean()


class Aim(Rounds):
    """Match a target on a line, and say which side of the middle it is on."""

    observation_space = Box(-2, 2, (1,))
    action_space = Dict(aim=Box(-2, 2, (1,)), side=Discrete(2, start=5))
    best = 1.0

    def draw(self):
        self.target = self.np_random.choice([-2, -1, 1, 2])
        return np.float32([self.target]), {}

    def reward(self, action):
        return (action["side"] - 5 == (self.target > 0)) - abs(action["aim"][0] - self.target) / 4


class Echo(Rounds):
    """Repeat the number that was shown two steps ago."""

    observation_space, action_space = Discrete(3), Discrete(3)

    def draw(self):
        self.shown = [*(self.shown if self.age else ()), int(self.np_random.integers(3))]
        self.best = float(self.age >= 2)
        return self.shown[-1], {}

    def reward(self, action):
        return self.age >= 2 and action == self.shown[-3]


class Gamble(gymnasium.Env):
    """Action 1 pays 4 with a chance of 0.7, and else −4. Action 0 pays 0.5, which is less on average."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, (4.0 if self.np_random.random() < 0.7 else -4.0) if action else 0.5, True, False, {}


class Levers(reverie.NativeEnv):
    """Six continuous levers, each of which should follow its own number."""

    observation_space, action_space, max_steps = Box(-1, 1, (6,)), Box(-1, 1, (6,)), 9

    def reset(self, key):
        return jax.random.uniform(key, (6,), minval=-1)

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return self.reset(key), -jnp.abs(action - state).mean(), jnp.bool_(False)


def many_dials():
    return gymnasium.vector.SyncVectorEnv([Dials, Dials], autoreset_mode="SameStep")


def shortfall(env, policy, episodes=20):
    """The mean of what each step's action earns less than the best."""
    losses = []
    for seed in range(episodes):
        (observation, info), is_over = env.reset(seed=seed), False
        policy.reset()
        while not is_over:
            best = env.best
            observation, reward, _, is_over, info = env.step(policy(observation, info.get("action_mask")))
            losses.append(best - reward)
    return np.mean(losses)
