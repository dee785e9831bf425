"""Runs Stable-Baselines3's DQN. It has the workload as it is: Huber loss, Adam, a gradient norm of at most 10."""

import importlib

import gymnasium
import torch
from clocks import ENDLESS, Job, SolveClock, SteadyClock, answer, read_job
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

# RL Baselines3 Zoo's settings for CartPole-v1, from hyperparams/dqn.yml.
ZOO = {
    "policy_kwargs": {"net_arch": [256, 256]},
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_final_eps": 0.04,
}
ZOO_DECAY_STEPS = 8_000  # 0.16 of its 50,000


class Timing(BaseCallback):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.clock = SteadyClock(job)

    def _on_step(self) -> bool:
        return not self.clock.tick(self.num_timesteps)


class Checking(BaseCallback):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.clock, self._job = SolveClock(job), job
        self._envs = make_vec_env(job["env"], job["episodes"], seed=job["seed"] + 1_000)

    def _on_step(self) -> bool:
        if self.num_timesteps % self._job["period"] and self.num_timesteps < self._job["steps"]:
            return True
        mean, _ = evaluate_policy(self.model, self._envs, self._job["episodes"], deterministic=True)
        return not self.clock.check(self.num_timesteps, float(mean))


class MinAtarTorso(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, features_dim=1024)
        self.convolution = torch.nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, cells: torch.Tensor) -> torch.Tensor:
        return self.convolution(cells.permute(0, 3, 1, 2)).relu().flatten(1)


def policy_and_env(job: Job) -> Job:
    if job["torso"] == "nature":
        importlib.import_module("ale_py")
        return {"policy": "CnnPolicy", "env": VecFrameStack(make_atari_env(job["env"], job["envs"]), 4)}
    network = {"net_arch": job["hidden"]}
    if job["torso"] == "minatar":
        importlib.import_module("minatar.gym").register_envs()
        env = DummyVecEnv([lambda: gymnasium.make(job["env"])] * job["envs"])
        return {
            "policy": "MlpPolicy",
            "env": env,
            "policy_kwargs": network | {"features_extractor_class": MinAtarTorso},
        }
    return {"policy": "MlpPolicy", "env": job["env"], "policy_kwargs": network}


def speed(job: Job, algorithm: type) -> Job:
    model = algorithm(
        **policy_and_env(job),
        learning_rate=job["learning_rate"],
        batch_size=job["batch_size"],
        buffer_size=job["capacity"],
        learning_starts=job["warmup"],
        gamma=job["gamma"],
        target_update_interval=job["target_period"],
        train_freq=job["every"] * job["burst"] // job["envs"],
        gradient_steps=job["burst"],
        exploration_initial_eps=job["epsilon"],
        exploration_final_eps=job["epsilon"],
        seed=0,
        device="cpu",
    )
    model.learn(ENDLESS, timing := Timing(job))
    return timing.clock.result


def solve(job: Job, algorithm: type) -> Job:
    fraction = ZOO_DECAY_STEPS / job["steps"]
    model = algorithm("MlpPolicy", job["env"], **ZOO, exploration_fraction=fraction, seed=job["seed"], device="cpu")
    model.learn(job["steps"], checking := Checking(job))
    return checking.clock.result


GOALS = {"speed": speed, "solve": solve}

if __name__ == "__main__":
    job = read_job()
    torch.set_num_threads(job["threads"])
    answer(GOALS[job["goal"]](job, DQN), "stable-baselines3", "torch", "gymnasium")
