"""Callbacks, which read a run's metrics and may stop it; then the trained policy plays an episode.

python examples/callbacks.py runs/callbacks
"""

import sys

import gymnasium

import reverie

GOAL = 100


def is_good_enough(progress: reverie.Progress) -> bool:
    """True stops the run, which is then evaluated and saved as usual."""
    return progress.metrics.get("return", 0) >= GOAL  # a metric is missing until it has a value


def play(policy: reverie.Policy) -> float:
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    policy.reset()
    total, ended = 0.0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total, ended = total + float(reward), terminated or truncated
    return total


if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else None
    run = reverie.train("dqn", "CartPole-v1", steps=100_000, out=out, callbacks=[print, is_good_enough])
    print(f"Stopped at step {run.steps}. The policy scores {play(reverie.load(run)):.0f}.")
