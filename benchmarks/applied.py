"""Trains on tasks with many candidates, several decisions a step or hidden state, and scores each last policy.

A policy and the task's rule of thumb play the same 200 episodes. Some rows need POPGym, MiniGrid or MuJoCo.
"""

import json
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import applied_tasks
import gymnasium
from measuring import HERE, Row, markdown, note, parser_for, read_rows, run_reverie, scratch, store_row

import reverie

EPISODES, FIRST_EPISODE = 200, 10_000


class Case(NamedTuple):
    env: str  # a name in applied_tasks.py, or an id
    preset: str
    steps: str
    flags: str = ""

    @property
    def name(self) -> str:
        return f"{self.env.split(':')[-1]} {self.preset} {self.flags}".strip()


BY_CHANCE = ("Diagnosis", "pendulum_window", "acrobot_table")
REPEATS = ("popgym:popgym-RepeatFirstEasy-v0", "popgym:popgym-RepeatPreviousEasy-v0")
CASES = [
    *(Case("JobShop", preset, "100k") for preset in ("dqn", "rainbow")),
    *(Case(env, "dqn", "100k") for env in ("Route", "Packing", "FourInARow")),
    *(Case(env, "dqn", "100k", flags) for env in BY_CHANCE for flags in ("", "--env.candidates off")),
    Case("Batteries", "dqn", "200k"),
    Case("Pendulum-v1", "dqn", "100k", "--env.action_bins 5"),
    Case("Reacher-v5", "dqn", "100k", "--env.action_bins 3"),
    Case("Cue", "r2d2", "200k"),
    *(Case(env, "r2d2", "500k") for env in REPEATS),
    *(Case(env, "dqn", "500k", "--env.frame_stack 4") for env in REPEATS),
    Case("popgym:popgym-CountRecallEasy-v0", "r2d2", "200k"),
    Case("minigrid:MiniGrid-MemoryS7-v0", "r2d2", "100k"),
]


def mean_return(env: gymnasium.Env, choose: Callable[..., Any], reset: Callable[[], None] = lambda: None) -> float:
    total = 0.0
    for episode in range(FIRST_EPISODE, FIRST_EPISODE + EPISODES):
        (observation, info), is_over = env.reset(seed=episode), False
        reset()
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(choose(observation, info.get("action_mask")))
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


def measure(case: Case, seeds: range, flags: list[str]) -> Row:
    own = getattr(applied_tasks, case.env, None)
    env, name = (own(), f"{HERE / 'applied_tasks.py'}:{case.env}") if own else (gymnasium.make(case.env), case.env)
    returns, seconds = {}, []
    for seed in seeds:
        with scratch() as out:
            words = [case.preset, name, "--steps", case.steps, "--seed", seed, *case.flags.split(), *flags]
            seconds.append(run_reverie("train", *words, "--out", out / "run").wall_seconds)
            policy = reverie.load(out / "run")
        returns[seed] = mean_return(env, policy, policy.reset)
    rule = mean_return(env, lambda observation, _: own.rule(observation)) if hasattr(own, "rule") else None
    return {"returns": returns, "rule": rule, "seconds": statistics.median(seconds)}


def line(case: Case, row: Row) -> Row:
    def shown(number: float) -> str:
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"

    return {
        "task": case.env.split(":")[-1],
        "preset": f"`{f'{case.preset} {case.flags}'.strip()}`",
        "steps": case.steps,
        "median": shown(statistics.median(row["returns"].values())),
        "the rule": "" if row["rule"] is None else shown(row["rule"]),
        "each seed": "; ".join(map(shown, row["returns"].values())),
        "s a run": f"{row['seconds']:.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--rows", nargs="+", default=[""], metavar="START", help='how their names start, as "JobShop d"'
    )
    parser.add_argument("--seed", type=int, default=600, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    options, flags = parser.parse_known_args()
    file = options.results / "applied.json"
    for case in () if options.show else (own for own in CASES if own.name.startswith(tuple(options.rows))):
        row = measure(case, range(options.seed, options.seed + options.seeds), flags)
        store_row(file, case.name, row | {"flags": flags})
        note(f"{case.name}: {json.dumps(row)}")
    rows = read_rows(file)
    print(markdown(line(case, rows[case.name]) for case in CASES if case.name in rows))


if __name__ == "__main__":
    main()
