"""Times an update of ob2i beside one of bootstrapped; and runs ob2i on Atari through a stop and a resume."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from measuring import Row, markdown, parser_for, read_rows, scratch, store_row, verdict

import reverie
from reverie.config.layers import Layer
from reverie.training.cycle import start_learner
from reverie.training.keys import Purpose, key_for
from reverie.training.plan import make_plan
from reverie.training.player import build_player
from reverie.training.runtime import compile_programs

UPDATES = {"CartPole-v1": 200, "MinAtar/Breakout-v1": 30, "PongNoFrameskip-v4": 2}  # in each turn
TURNS, MOST_COST = 9, 1.6
GAME, WARMUP, STOP, STEPS = "BreakoutNoFrameskip-v4", 48_000, 49_000, 50_000


def updater(preset: str, env: str) -> Callable[[], float]:
    """Each call times some updates, from a replay of random steps in episodes of about 50."""
    plan = make_plan(preset, env, [Layer("benchmark", {"replay.capacity": 4000})])
    plan.source.close()
    agent, random = build_player(plan.config, plan.source.spaces).agent, np.random.default_rng(0)
    shape = (plan.config.cycle // plan.config.env.num_envs, plan.config.env.num_envs)
    blank = plan.source.spaces.blank(shape)
    frames = jax.tree.map(lambda leaf: random.integers(2, size=leaf.shape).astype(leaf.dtype), blank)

    def store(index: jax.Array, learner: Any) -> Any:
        key = key_for(np.uint32(0), Purpose.COLLECTING, index)
        ends = jax.random.bernoulli(key, 0.02, shape)
        block = reverie.Transition(frames, frames.age, 1.0 * ends, ends, np.zeros(shape, bool), frames)
        return agent.observe(*learner, block, key)

    def update(index: jax.Array, learner: Any) -> Any:
        return agent.learn(*learner, key_for(np.uint32(0), Purpose.LEARNING, index), 4 * index + 4)[:2]

    learners = [jax.jit(lambda: jax.lax.fori_loop(0, 200, store, tuple(start_learner(agent, np.uint32(0)))))()]
    looped = jax.jit(lambda learner: jax.lax.fori_loop(0, UPDATES[env], update, learner), donate_argnums=0)
    [program] = compile_programs([looped.lower(learners[0])])

    def seconds_each() -> float:
        began = time.perf_counter()
        learners.append(jax.block_until_ready(program(learners.pop())))
        return (time.perf_counter() - began) / UPDATES[env]

    seconds_each()
    return seconds_each


def cost(env: str) -> Row:
    timers = {preset: updater(preset, env) for preset in ("bootstrapped", "ob2i")}
    turns = [{preset: timer() for preset, timer in timers.items()} for _ in range(TURNS)]
    seconds = {preset: statistics.median(turn[preset] for turn in turns) for preset in timers}
    return {"seconds": seconds, "ratio": statistics.median(turn["ob2i"] / turn["bootstrapped"] for turn in turns)}


def stop_and_resume(out: Path) -> Row:
    overrides = {"train.warmup": WARMUP, "replay.capacity": STEPS, "env.num_envs": 10, "eval.episodes": 0}
    overrides |= {"log.every": 1000, "checkpoint.seconds": 600}
    seen: list[reverie.Progress] = []
    callbacks = [seen.append, lambda now: now.step == STOP]
    first = reverie.train("ob2i", GAME, steps=STEPS, out=out, overrides=overrides, callbacks=callbacks)
    second = reverie.resume(out, callbacks=[seen.append])
    last = {now.step: {name: now.metrics[name] for name in ("loss", "disagreement")} for now in seen[-2:]}
    return {"game": GAME, "stopped_at": first.steps, "steps": second.steps, "status": second.status, "metrics": last}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", nargs="+", default=[*UPDATES, "resume"], choices=[*UPDATES, "resume"])
    options = parser.parse_args()
    file = options.results / "ob2i.json"
    for name in () if options.show else options.rows:
        with scratch() as folder:
            store_row(file, name, stop_and_resume(folder / "run") if name == "resume" else cost(name))
    rows = read_rows(file)
    lines = (
        {"the presets' sizes for": env}
        | {f"{preset}, ms": f"{1000 * seconds:.3g}" for preset, seconds in rows[env]["seconds"].items()}
        | {"ratio": f"{rows[env]['ratio']:.2f}×", f"≤ {MOST_COST}×": verdict(rows[env]["ratio"] <= MOST_COST)}
        for env in UPDATES
        if env in rows
    )
    print(markdown(lines))
    if row := rows.get("resume"):
        print(
            f"{row['game']}: stopped at {row['stopped_at']:,} steps, resumed, and {row['status']} at {row['steps']:,}."
        )


if __name__ == "__main__":
    main()
