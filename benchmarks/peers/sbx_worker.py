"""Runs SBX's DQN, which has Stable-Baselines3's interface. It does not clip gradients, and so does a little less."""

import jax
from clocks import answer, read_job
from sb3_worker import GOALS
from sbx import DQN

if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    job = read_job()
    answer(GOALS[job["goal"]](job, DQN), "sbx-rl", "stable-baselines3", "jax", "gymnasium")
