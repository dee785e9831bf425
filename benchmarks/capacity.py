"""Times full replays of 1M and 10k in turns of a tenth of a second, so that both meet the same machine noise."""

import argparse
import statistics
import time

from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.loops.compiled import CompiledLoop
from reverie.settings.plan import make_plan

FILL_STEPS, TURN_STEPS, TURNS = 1_000_000, 4_000, 100
WORKLOAD = {"net.hidden": [64, 64], "train.batch_size": 32, "train.every": 4, "agent.loss": "huber"}


def filled_loop(capacity: int) -> CompiledLoop:
    settings = WORKLOAD | {"replay.capacity": capacity, "train.warmup": FILL_STEPS}
    plan = make_plan("dqn", "CartPole-v1", [Layer("workload", settings)])
    loop = CompiledLoop(plan.config, build_player(plan.config, plan.source.spaces), plan.source.native)
    plan.source.close()
    loop.start(None)
    for step in range(0, FILL_STEPS, TURN_STEPS):
        turn_seconds(loop, step)
    return loop


def turn_seconds(loop: CompiledLoop, step: int) -> float:
    began = time.perf_counter()
    loop.advance(step, TURN_STEPS // loop.config.cycle)
    return time.perf_counter() - began


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    large, small = filled_loop(1_000_000), filled_loop(10_000)
    steps = range(FILL_STEPS, FILL_STEPS + TURNS * TURN_STEPS, TURN_STEPS)
    low, middle, high = statistics.quantiles(turn_seconds(large, step) / turn_seconds(small, step) for step in steps)
    print(f"1M takes {middle:.2f}× the time of 10k (quartiles {low:.2f} to {high:.2f}, {TURNS} pairs)")
