"""Runs rejax's DQN as one compiled program, on gymnax's CartPole or MinAtar.

Its options cannot give the workload exactly, and each departure saves it work. It updates after every step of its
environments, so one update in four steps takes four environments. Its loss is squared, not Huber, and it clips the
gradient's elements, not its norm. Its hidden layers are always 64, 64, so for MinAtar it is handed the same network as
the others. gymnax's MinAtar has no sticky actions.
"""

import os
import re
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from clocks import ENDLESS, Job, SolveClock, SteadyClock, answer, read_job
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from rejax import DQN
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

# rejax's own settings, from configs/gymnax/cartpole.yaml at 4954fbf.
PUBLISHED = {
    "agent": "DuelingQNetwork",
    "agent_kwargs": {"activation": "swish"},
    "num_envs": 10,
    "buffer_size": 50_000,
    "fill_buffer": 5_000,
    "batch_size": 100,
    "max_grad_norm": 10,
    "learning_rate": 1e-3,
    "num_epochs": 5,
    "polyak": 0.98,
    "eps_start": 1,
    "eps_end": 0.05,
    "exploration_fraction": 0.5,
    "gamma": 0.99,
    "ddqn": True,
}


class OldStep(LegacyStepAPIWrapper):
    """rejax 0.1 expects the step of gymnax 0.x. It also copies its environment, which this wrapper's base cannot do."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "OldStep":
        return self


class MinAtarNetwork(DiscreteQNetwork):
    @nn.compact
    def __call__(self, cells: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(cells)).reshape(len(cells), -1)
        for width in self.hidden_layer_sizes:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.action_dim)(x)


def train(algorithm: DQN, hook: Callable[..., None], seed: int, seeds: int) -> None:
    run = algorithm.replace(env=OldStep(algorithm.env), eval_callback=hook, skip_initial_evaluation=True).train
    key = jax.random.PRNGKey(seed)
    jax.block_until_ready(jax.jit(run)(key) if seeds == 1 else jax.jit(jax.vmap(run))(jax.random.split(key, seeds)))


def finish_if(is_over: bool, clock: SteadyClock | SolveClock) -> None:
    if is_over:
        answer(clock.result, "rejax", "gymnax", "jax")
        os._exit(0)  # a compiled program cannot be stopped early


def speed(job: Job) -> None:
    is_minatar, envs = job["torso"] == "minatar", max(job["envs"], job["every"])
    if job["hidden"] != [64, 64] and not is_minatar:
        raise ValueError(f"rejax's DQN cannot have hidden layers of {job['hidden']}. Use 64, 64.")
    algorithm = DQN.create(
        env=re.sub(r"MinAtar/(\w+)-v1", r"\1-MinAtar", job["env"]),
        agent_kwargs={"activation": "relu"},
        num_envs=envs,
        num_epochs=envs // job["every"],  # updates after each step of the environments
        ddqn=False,
        polyak=0.0,
        target_update_freq=job["target_period"],
        buffer_size=job["capacity"],
        fill_buffer=job["warmup"],
        batch_size=job["batch_size"],
        learning_rate=job["learning_rate"],
        max_grad_norm=10,
        gamma=job["gamma"],
        eps_start=job["epsilon"],
        eps_end=job["epsilon"],
        total_timesteps=ENDLESS,
        eval_freq=job["every"]
        * max((64 if is_minatar else 256) // job["seeds"], 1),  # enough updates to hide the cost of a tick
    )
    if is_minatar:
        network = EpsilonGreedyPolicy(MinAtarNetwork)(tuple(job["hidden"]), nn.relu, algorithm.agent.action_dim)
        algorithm = algorithm.replace(agent=network)
    clock = SteadyClock(job)

    def tick(_: DQN, state: Any, key: jax.Array) -> None:
        # The step is the same for every seed, so `vmap` leaves this a single call.
        jax.debug.callback(lambda step: finish_if(clock.tick(int(step)), clock), state.global_step)

    train(algorithm, tick, 0, job["seeds"])


def solve(job: Job) -> None:
    clock = SolveClock(job)

    def check(algorithm: DQN, state: Any, key: jax.Array) -> None:
        def greedy(observation: jax.Array, _: jax.Array) -> jax.Array:  # `make_act` keeps an ε of 0.005
            return algorithm.agent.apply(state.q_ts.params, observation[None])[0].argmax()

        limit = algorithm.env_params.max_steps_in_episode
        _, returns = evaluate(greedy, key, algorithm.env, algorithm.env_params, job["episodes"], limit)
        jax.debug.callback(
            lambda step, mean: finish_if(clock.check(int(step), float(mean)), clock), state.global_step, returns.mean()
        )

    algorithm = DQN.create(env=job["env"], total_timesteps=job["steps"], eval_freq=job["period"], **PUBLISHED)
    train(algorithm, check, job["seed"], 1)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    job = read_job()
    {"speed": speed, "solve": solve}[job["goal"]](job)
