"""Runs reverie through its public interface, so that logging and the run folder count as time."""

import tempfile
from pathlib import Path

from clocks import ENDLESS, Job, SolveClock, SteadyClock, answer, read_job

import reverie


def speed(job: Job, out: Path) -> Job:
    # All that the workload depends on is set here, whatever the preset says. Scaling is work that peers skip.
    is_atari = job["torso"] == "nature"
    overrides = {
        "env.native": job["native"],
        "env.num_envs": job["envs"],
        "env.frame_stack": 4 if is_atari else 1,
        "agent.distribution": "scalar",
        "agent.loss": "huber",
        "agent.kappa": 1.0,
        "agent.gamma": job["gamma"],
        "agent.n_step": job["n_step"],
        "agent.double": False,
        "agent.munchausen": False,
        "agent.target_period": job["target_period"],
        "agent.target_rate": None,
        "agent.epsilon": job["epsilon"],
        "agent.random_warmup": True,
        "agent.rewards": "scale",
        "agent.normalise_observations": True,
        "net.hidden": job["hidden"],
        "net.torso": job["torso"],
        "net.layer_norm": False,
        "net.dueling": False,
        "net.noisy": False,
        "net.elapsed_steps": False,
        "optimiser.kind": "adam",
        "optimiser.learning_rate": job["learning_rate"],
        "optimiser.max_norm": 10.0,
        "replay.capacity": job["capacity"],
        "replay.prioritized": job["prioritized"],
        "train.batch_size": job["batch_size"],
        "train.every": job["every"],
        "train.burst": job["burst"],
        "train.warmup": job["warmup"],
        "train.device": "cpu",
        "eval.episodes": 0,
        "log.every": 100 if is_atari else 2_000,
    }
    clock = SteadyClock(job)
    callbacks = [lambda progress: clock.tick(progress.step)]
    reverie.train(
        "dqn", job["env"], steps=ENDLESS, seeds=job["seeds"], out=out, overrides=overrides, callbacks=callbacks
    )
    return clock.result


def solve(job: Job, out: Path) -> Job:
    clock, period = SolveClock(job), job["period"]

    def check(progress: reverie.Progress) -> bool:
        mean = progress.metrics.get("eval_return")
        return mean is not None and clock.check((progress.step - 1) // period * period, mean)

    # An evaluation shows in the callback after it, so callbacks come often.
    overrides = {
        "eval.period": period,
        "eval.episodes": job["episodes"],
        "log.every": period // 5,
        "train.device": "cpu",
    }
    run = reverie.train(
        job["preset"], job["env"], steps=job["steps"], seed=job["seed"], out=out, overrides=overrides, callbacks=[check]
    )
    if run.steps >= job["steps"] and not clock.result.get("solved"):
        clock.check(run.steps, run.eval_returns[job["seed"]])
    return clock.result


if __name__ == "__main__":
    job = read_job()
    with tempfile.TemporaryDirectory() as folder:
        answer({"speed": speed, "solve": solve}[job["goal"]](job, Path(folder) / "run"), "reverie", "jax", "gymnasium")
