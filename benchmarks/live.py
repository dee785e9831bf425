"""What `reverie.Learner` learns from streams, and what a step through it costs beside the hosted loop's.

Scores are `dqn`'s on `Inventory`, with no flags, as a fraction of the optimum. The learner is closed and opened
again halfway.
"""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import HERE, Row, markdown, note, parser_for, read_rows, scratch, store_row
from tasks import Inventory, score

import reverie

RATES = {"2 streams, 4 to 1": [4, 1], "1,000 streams": [1] * 1000}
TIMED_STEPS, WARM_STEPS, TURNS = 20_000, 4_000, 5


def new_learner(out: Path, preset: str, steps: int, streams: int, seed: int) -> reverie.Learner:
    env = Inventory()
    return reverie.Learner(
        preset, env.observation_space, env.action_space, out=out, steps=steps, streams=streams, seed=seed
    )


def learned(rates: list[int], steps: int, seed: int) -> float:
    envs, random = [Inventory() for _ in rates], np.random.default_rng(seed)
    seen = [env.reset(seed=int(random.integers(2**31)))[0] for env in envs]
    order = random.choice(len(rates), steps, p=np.divide(rates, sum(rates)))
    with scratch() as folder:
        for half, streams in enumerate(np.array_split(order, 2)):
            with (
                reverie.Learner.open(folder) if half else new_learner(folder, "dqn", steps, len(rates), seed) as learner
            ):
                for stream in streams.tolist():
                    result = envs[stream].step(learner.act(seen[stream], stream=stream))
                    learner.observe(*result[:4], stream=stream)
                    seen[stream] = envs[stream].reset()[0] if result[2] or result[3] else result[0]
        return score(Inventory, reverie.load(folder))


def live_turn(preset: str) -> tuple[float, list[float]]:
    """Seconds a step, and those of each `act`."""
    env, answers = Inventory(), []
    observation, _ = env.reset(seed=0)
    with scratch() as folder, new_learner(folder, preset, WARM_STEPS + TIMED_STEPS, 1, 0) as learner:
        for step in range(WARM_STEPS + TIMED_STEPS):
            asked = time.perf_counter()
            if step == WARM_STEPS:
                began = asked
            action = learner.act(observation)
            answers.append(time.perf_counter() - asked)
            observation, reward, terminated, truncated, _ = env.step(action)
            learner.observe(observation, reward, terminated, truncated)
            observation = env.reset()[0] if terminated or truncated else observation
        return (time.perf_counter() - began) / TIMED_STEPS, answers[WARM_STEPS:]


def hosted_turn(preset: str) -> float:
    times: dict[int, float] = {}
    with scratch() as folder:
        reverie.train(
            preset,
            f"{HERE / 'tasks.py'}:Inventory",
            steps=WARM_STEPS + TIMED_STEPS,
            out=folder,
            overrides={"eval.episodes": 0},
            callbacks=[lambda progress: times.update({progress.step: time.perf_counter()})],
        )
    return (times[WARM_STEPS + TIMED_STEPS] - times[WARM_STEPS]) / TIMED_STEPS


def cost(preset: str) -> Row:
    turns = [(*live_turn(preset), hosted_turn(preset)) for _ in range(TURNS)]
    live, answers, hosted = zip(*turns, strict=True)
    median, slow = np.percentile(np.concatenate(answers), [50, 99]) * 1e6
    return {
        "preset": preset,
        "Learner, µs a step": round(1e6 * statistics.median(live)),
        "hosted loop": round(1e6 * statistics.median(hosted)),
        "ratio": round(statistics.median(np.divide(live, hosted).tolist()), 2),
        "act, median µs": round(median),
        "99th percentile": round(slow),
    }


def scores(steps: int, seeds: range) -> Iterator[tuple[str, Row]]:
    for name, rates in RATES.items():
        fractions = {seed: round(learned(rates, steps, seed), 3) for seed in seeds}
        yield name, {"streams": name, "steps": steps, "each seed": fractions}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", default=["scores", "cost"], choices=["scores", "cost"])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=400, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    options = parser.parse_args()
    file, parts = options.results / "live.json", () if options.show else options.parts
    for name, row in (
        scores(options.steps, range(options.seed, options.seed + options.seeds)) if "scores" in parts else ()
    ):
        store_row(file, name, row)
        note(str(row))
    for preset in ("dqn", "rainbow") if "cost" in parts else ():
        store_row(file, preset, cost(preset))
    rows = [{key: value for key, value in row.items() if key != "machine"} for row in read_rows(file).values()]
    for column in ("streams", "preset"):
        print(markdown(row for row in rows if column in row))


if __name__ == "__main__":
    main()
