"""How often a run's verdict agrees with its score in suite.json, and what share of a run's time it takes."""

import time
import warnings

from measuring import HERE, markdown, parser_for, read_rows, scratch, store_row

import reverie
from reverie.training.trainer import Trainer

LEARNED, NOT_LEARNED = 0.2, 0.02  # on the suite's scale. A run in between has no right verdict.
SLOW = f"{HERE.parent / 'examples' / 'slow_env.py'}:make_env"
UNTRAINED = {"optimiser.learning_rate": 0}  # random play then settles nothing, and the verdict spends all that it may
COSTS = {
    "CartPole, compiled": ("CartPole-v1", 100_000, {}),
    "Blackjack": (f"{HERE / 'suite_tasks.py'}:blackjack", 100_000, {}),
    "FrozenLake, untrained": (f"{HERE / 'suite_tasks.py'}:frozen_lake", 100_000, UNTRAINED),
    "a slow simulator": (SLOW, 3_000, {}),
    "a slow simulator, untrained": (SLOW, 3_000, UNTRAINED),
}


def cost(env: str, steps: int, overrides: dict[str, object]) -> dict[str, float]:
    judge, seconds = Trainer._judge, []

    def timed(*arguments: object) -> None:
        began = time.perf_counter()
        judge(*arguments)
        seconds.append(time.perf_counter() - began)

    Trainer._judge = timed
    try:
        with scratch() as folder, warnings.catch_warnings(action="ignore"):
            run = reverie.train("auto", env, steps=steps, out=folder / "run", overrides=overrides)
    finally:
        Trainer._judge = judge
    return {"seconds": seconds[0], "run_seconds": run.wall_seconds}


def main() -> None:
    options = parser_for(__doc__).parse_args()
    file = options.results / "verdicts.json"
    for name, case in () if options.show else COSTS.items():
        store_row(file, name, cost(*case))
    rows = read_rows(file).items()
    print(markdown({"run": name, "share": f"{row['seconds'] / row['run_seconds']:.1%}"} for name, row in rows))
    runs = [
        ((run["return"] - row["random"]) / (row["best"] - row["random"]), run["learned"])
        for row in read_rows(options.results / "suite.json").values()
        for run in row["runs"].values()
        if "learned" in run
    ]
    groups = {
        f"{LEARNED} or more": [verdict for score, verdict in runs if score >= LEARNED],
        "between": [verdict for score, verdict in runs if NOT_LEARNED < score < LEARNED],
        f"{NOT_LEARNED} or less": [verdict for score, verdict in runs if score <= NOT_LEARNED],
    }
    words = {True: "better", False: "no better", None: "too few episodes"}
    print(
        markdown(
            {"score": name} | {word: own.count(key) for key, word in words.items()} for name, own in groups.items()
        )
    )


if __name__ == "__main__":
    main()
