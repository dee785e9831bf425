"""Fits policies to logs of about 20,000 steps, and scores them and their estimates in the environment.

`live` goes on from a fit of JobShop's rule. Scores are on the suite's scale, from random (0) to the best known (1).
"""

import csv
import statistics
from pathlib import Path
from typing import Any

import logged_rules
import numpy as np
import suite_tasks
from measuring import HERE, Row, markdown, note, parser_for, read_rows, scratch, store_row

import reverie
from reverie.evaluation.collecting import record

NOISE = {"mediocre": 0.3, "good": 0.0}
EPISODES = {  # that make about 20,000 steps
    "mediocre": {"cart_pole": 135, "taxi": 400, "blackjack": 12_000, "queue": 20},
    "good": {"cart_pole": 40, "taxi": 1_530, "blackjack": 13_500, "queue": 20},
}
NO_ESTIMATE = {"data.holdout": 0}
PRESETS = {
    "mediocre": {"cql": {}, "bcq": NO_ESTIMATE, "bc": NO_ESTIMATE},
    "good": {"cql": {}, "dqn with no conservatism": {"agent.conservatism": 0}},
}


def logged(
    task: str, kind: str, episodes: int, seed: int, folder: Path, name: str = "log.parquet"
) -> tuple[str, Path, float]:
    """The environment, its log, and that log's mean return."""
    env, log = f"{HERE / 'suite_tasks.py'}:{task}", folder / name
    played = record(f"{logged_rules.__file__}:{task}_{kind}", log, episodes, env, NOISE[kind], seed)
    return env, log, statistics.fmean(total for _, total in played)


def rule_return(task: str, kind: str) -> float:
    rule = getattr(logged_rules, f"{task}_{kind}")

    def policy(observations: list[Any], masks: list[Any] | None) -> list[int]:
        if rule is logged_rules.taxi_mediocre:
            return list(map(rule, observations, masks))
        return list(map(rule, observations))

    return suite_tasks.mean_return(task, policy)


def measure(task: str, kind: str, seed: int, overrides: dict[str, Any], presets: list[str] | None) -> Row:
    random, best = suite_tasks.scale_of(task)
    with scratch() as folder:
        env, log, mean = logged(task, kind, EPISODES[kind][task], seed, folder)
        row: Row = {"random": random, "best": best, "log": mean, "rule": rule_return(task, kind), "fits": {}}
        for name, own in PRESETS[kind].items():
            if (preset := name.split()[0]) in (presets or [preset]):
                settings = {"eval.episodes": 0} | own | overrides
                run = reverie.fit(preset, log, env=env, seed=seed, out=folder / preset, overrides=settings)
                policy, estimate = reverie.load(run), run.estimates[seed]
                row["fits"][name] = {
                    "return": suite_tasks.mean_return(task, policy),
                    "discounted": suite_tasks.mean_return(task, policy, estimate.gamma),
                    "estimate": estimate.policy,
                    "uncovered": estimate.uncovered,
                    "seconds": run.wall_seconds,
                }
    return row


def live(seed: int, overrides: dict[str, Any]) -> Row:
    """Evaluations are of 100 episodes, every 5,000 steps; the rule plays others."""
    with scratch() as folder:
        env, log, _ = logged("job_shop", "good", 200, seed, folder)
        fit = reverie.fit("cql", log, env=env, seed=seed, out=folder / "fit", overrides=NO_ESTIMATE)
        settings = {"train.init_from": str(fit.folder), "eval.period": 5_000, "eval.episodes": 100} | overrides
        run = reverie.train("auto", env, steps=60_000, seed=seed, out=folder / "live", overrides=settings)
        tables = [
            list(csv.DictReader((run.folder / name).read_text().splitlines())) for name in ("evals.csv", "episodes.csv")
        ]
        training = np.convolve([float(row["return"]) for row in tables[1]], np.full(100, 0.01), "valid")
        return {
            "rule": rule_return("job_shop", "good"),
            "start": suite_tasks.mean_return("job_shop", reverie.load(fit)),
            "lowest evaluation": min(float(row["mean_return"]) for row in tables[0]),
            "lowest 100 in training": training.min(),
            "end": suite_tasks.mean_return("job_shop", reverie.load(run)),
        }


def lines(rows: dict[str, Row]) -> list[Row]:
    def scaled(row: Row, value: float) -> str:
        return f"{(value - row['random']) / (row['best'] - row['random']):.2f}"

    def estimate(fit: Row) -> str:
        return (
            "declined" * (fit["uncovered"] is not None)
            if fit["estimate"] is None
            else "{:.4g} ({:.3g} to {:.3g})".format(*fit["estimate"])
        )

    return [
        {"log": name, "its score": scaled(row, row["log"]), "without noise": scaled(row, row["rule"]), "preset": preset}
        | {"score": scaled(row, fit["return"]), "estimate": estimate(fit), "true": f"{fit['discounted']:.4g}"}
        | {"uncovered": "" if fit["uncovered"] is None else f"{fit['uncovered']:.1%}", "s": f"{fit['seconds']:.0f}"}
        for name, row in rows.items()
        for preset, fit in row.get("fits", {}).items()
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--kinds", nargs="+", default=[*NOISE, "live"], choices=[*NOISE, "live"])
    parser.add_argument("--tasks", nargs="+", default=list(EPISODES["good"]))
    parser.add_argument("--presets", nargs="+", help="only these")
    parser.add_argument("--seed", type=int, default=700, help="the first seed, of the logs and of the fits")
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="further settings")
    options = parser.parse_args()
    file, overrides = options.results / "logged.json", dict(own.split("=") for own in options.set)
    for seed in () if options.show else range(options.seed, options.seed + options.seeds):
        for kind in options.kinds:
            for task in ["job_shop"] if kind == "live" else options.tasks:
                row = live(seed, overrides) if kind == "live" else measure(task, kind, seed, overrides, options.presets)
                store_row(file, f"{task}, {kind}, seed {seed}", row)
                note(f"{task}, {kind}, seed {seed}")
    rows = read_rows(file)
    went_live = [
        {"run": name} | {key: f"{own:,.0f}" for key, own in row.items() if key != "machine"}
        for name, row in rows.items()
        if "end" in row
    ]
    print(markdown(lines(rows)), markdown(went_live), sep="\n")


if __name__ == "__main__":
    main()
