"""One task with known answers, as a single environment and as a batch of its own."""

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

NEXT_STEP, SAME_STEP, DISABLED = MODES = list(AutoresetMode)


def mask_at(age):
    return np.arange(3) != np.asarray(age)[..., None] % 3


class Walk(gymnasium.Env):
    """It shows [age, length], and pays the action plus one. Even lengths terminate, and odd ones are truncated."""

    observation_space, action_space = gymnasium.spaces.Box(0, 100, (2,)), gymnasium.spaces.Discrete(3)

    def __init__(self, length=None):
        self.fixed = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, self.fixed or self.draw()
        return self.shown(), self.info()

    def step(self, action):
        assert self.age < self.length and mask_at(self.age)[action]
        self.age += 1
        has_ended, is_odd = self.age == self.length, self.length % 2 == 1
        return self.shown(), action + 1.0, has_ended and not is_odd, has_ended and is_odd, self.info()

    def draw(self):
        return int(self.np_random.integers(1, 9))

    def shown(self):
        return np.array([self.age, self.length], np.float32)

    def info(self):
        return {"action_mask": mask_at(self.age)} | ({"second": self.length} if self.age == 2 else {})


class AskedWalk(Walk):
    def info(self):
        return {}

    def action_masks(self):
        assert self.age < self.length or self.length % 2, "it has terminated"
        return mask_at(self.age)


class Walks(VectorEnv):
    """`Walk` as arrays, with one generator. Only in DISABLED mode does it look at `reset_mask`."""

    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, mode=NEXT_STEP, lengths=(0, 0, 0)):
        self.metadata, self.mode = {"autoreset_mode": AutoresetMode(mode)}, AutoresetMode(mode)
        self.fixed, self.num_envs, self.calls = np.array(lengths), len(lengths), 0
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.age, self.length = np.zeros((2, self.num_envs), int)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(options["reset_mask"] if options and self.mode is DISABLED else np.ones(self.num_envs, bool))
        return self.shown(), self.info()

    def step(self, actions):
        self.calls, is_idle = self.calls + 1, self.age == self.length
        assert self.action_space.contains(actions) and (self.mode is NEXT_STEP or not is_idle.any())
        assert (is_idle | mask_at(self.age)[np.arange(self.num_envs), actions]).all()
        self.age += 1
        self.begin(is_idle)
        has_ended, is_odd, final = self.age == self.length, self.length % 2 == 1, {}
        if self.mode is SAME_STEP:
            final = {"final_obs": self.shown(), "_final_obs": has_ended, "final_info": self.info()}
            self.begin(has_ended)
        rewards = np.where(is_idle, 0, actions + 1.0)
        return self.shown(), rewards, has_ended & ~is_odd, has_ended & is_odd, self.info() | final

    def begin(self, which):
        self.age[which] = 0
        self.length[which] = np.where(self.fixed[which], self.fixed[which], self.np_random.integers(1, 9, which.sum()))

    def shown(self):
        return np.stack([self.age, self.length], axis=1).astype(np.float32)

    def info(self):
        return {"action_mask": mask_at(self.age), "second": self.length.copy(), "_second": self.age == 2}


def synchronous(mode=NEXT_STEP, member=Walk, count=3):
    return SyncVectorEnv([member] * count, autoreset_mode=mode, copy=False)


def asynchronous(mode=NEXT_STEP, member=Walk, **arguments):
    return AsyncVectorEnv([member] * 3, autoreset_mode=mode, **arguments)
