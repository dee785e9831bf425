"""Muesli on LunarLander-v3, from vectors and from rendered frames; and the updates of muesli-large."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from games import curve, read_table
from measuring import Row, markdown, parser_for, read_rows, scratch, store_row

import reverie
from reverie.config.layers import Layer
from reverie.envs.hosted.pictures import shrunk
from reverie.settings.plan import make_plan

ENV = "LunarLander-v3"
BASELINE_EPISODES, PROFILED_STEPS, FRAME_SKIP = 100, 1000, 4
STUDIES = {
    "vectors": ("muesli", {"eval.episodes": 20}),
    "pixels": ("muesli", {"env.pixels": True, "eval.episodes": BASELINE_EPISODES, "eval.period": 10**9}),
    "large": ("muesli-large", {"train.steps": 400, "replay.capacity": 1000, "eval.episodes": 0, "log.every": 100}),
}


def train(study: str, seed: int, folder: Path) -> Row:
    preset, settings = STUDIES[study]
    began, log = time.process_time(), []
    run = reverie.train(preset, ENV, seed=seed, out=folder / "run", overrides=settings, callbacks=[log.append])
    evals = read_table(run.folder / "evals.csv")
    return {
        "study": study,
        "env": ENV,
        "preset": preset,
        "seed": seed,
        "steps": run.steps,
        "score": run.eval_returns.get(seed),
        "error": evals[-1]["std_return"] / evals[-1]["episodes"] ** 0.5 if evals else None,
        "at_every_frame": at_every_frame(reverie.load(run), int(evals[-1]["episodes"])) if study == "vectors" else None,
        "losses": [round(now.metrics["loss"], 3) for now in log[-3:] if "loss" in now.metrics],
        "last_steps_per_second": log[-1].metrics["steps_per_second"],
        "wall_seconds": round(run.wall_seconds, 1),
        "cpu_seconds": round(time.process_time() - began, 1),
        "curve": json.dumps(list(curve(read_table(run.folder / "episodes.csv"), run.steps))),
    }


def at_every_frame(policy: reverie.Policy, episodes: int) -> float:
    """The mean return in the plain environment, with no action repeated."""
    env = gymnasium.make(ENV)
    return statistics.fmean(play(env, lambda observation: [policy(observation)], seed) for seed in range(episodes))


def play(env: gymnasium.Env[Any, Any], choose: Callable[[Any], list[int]], seed: int) -> float:
    observation, total = env.reset(seed=seed)[0], 0.0
    while True:
        for action in choose(observation):
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                return total


def baselines() -> Row:
    """The mean return, and its standard error, of each policy that never looks."""
    env, random = gymnasium.make(ENV), np.random.default_rng(0)
    policies = {f"always {action}": lambda _, own=action: [own] for action in range(4)}
    policies["random"] = lambda _: [int(random.integers(4))]
    policies[f"random, each {FRAME_SKIP} times"] = lambda _: [int(random.integers(4))] * FRAME_SKIP
    returns = {
        name: [play(env, choose, seed) for seed in range(BASELINE_EPISODES)] for name, choose in policies.items()
    }
    return {name: [statistics.fmean(own), statistics.stdev(own) / len(own) ** 0.5] for name, own in returns.items()}


def profile() -> Row:
    """CPU milliseconds of each part of a rendered step."""
    plan = make_plan("muesli", ENV, [Layer("benchmark", {"env.pixels": True})])
    plan.source.close()
    env, seconds = gymnasium.make(ENV, render_mode="rgb_array"), np.zeros(3)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(PROFILED_STEPS):
        clock = [time.process_time()]
        if any(any(env.step(env.action_space.sample())[2:4]) for _ in range(plan.config.env.frame_skip)):
            env.reset()
        clock.append(time.process_time())
        picture = env.render()
        clock.append(time.process_time())
        shrunk(picture, plan.config.env)
        seconds += np.diff([*clock, time.process_time()])
    return dict(zip(("physics", "drawing", "shrinking"), (1e3 * seconds / PROFILED_STEPS).tolist(), strict=True))


def lines(rows: list[Row]) -> Iterator[Row]:
    for row in (row for row in rows if row.get("score") is not None):
        yield {
            "from": row["study"],
            "seed": row["seed"],
            "steps": f"{row['steps']:,}",
            "mean return": f"{row['score']:.0f} ± {row['error']:.0f}",
            "choosing at every frame": "" if row.get("at_every_frame") is None else f"{row['at_every_frame']:.0f}",
            "CPU min": f"{row['cpu_seconds'] / 60:.1f}",
            "wall min": f"{row['wall_seconds'] / 60:.1f}",
        }


def main() -> None:
    parser = parser_for(__doc__)
    others = {"baselines": baselines, "profile": profile}
    parser.add_argument("--studies", nargs="+", default=[*STUDIES, *others], choices=[*STUDIES, *others])
    parser.add_argument("--seed", type=int, default=900, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many; by default 5 from vectors, and else 1")
    options = parser.parse_args()
    file = options.results / "lander.json"
    for study in () if options.show else options.studies:
        if study in others:
            store_row(file, study, others[study]())
            continue
        for seed in range(options.seed, options.seed + (options.seeds or (5 if study == "vectors" else 1))):
            with scratch() as folder:
                store_row(file, f"{study} {seed}", train(study, seed, folder))
    rows = read_rows(file)
    print(markdown(lines(list(rows.values()))))
    for name, row in rows.items():
        if row.get("score") is None:
            print(name, {key: value for key, value in row.items() if key not in ("machine", "curve")})


if __name__ == "__main__":
    main()
