"""Trains the five agents on small DistShift maps and tests them on transposed ones; and Dyna on CartPole."""

import contextlib
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from dyna_probes import probe, success_otherwise
from games import curve, read_table
from measuring import HERE, Row, markdown, note, parser_for, read_rows, scratch, store_row

import reverie
from reverie.maths.intervals import mean_interval

EPISODES = 500
# Success at difficulty 0.35 on 8×8 after 2.5M steps, read off the poster of arXiv 2106.02097 to within 0.03.
PUBLISHED = {"set-dqn": 0.23, "dyna-star": 0.22, "dyna": 0.0, "cp": 0.55, "up": 0.45}
AGENTS = {name: (name, {}) for name in ("set-dqn", "dyna-star", "dyna", "cp", "up")}
AGENTS["dyna-sign"] = ("dyna", {"agent.kind": f"{HERE / 'dyna_probes.py'}:SignOfImagined"})
_SEARCHES = {
    "5 calls": {"planner.eval_budget": 5},
    "5 calls, best first": {"planner.eval_budget": 5, "planner.eval_search": "best-first"},
    "no search": {"planner.eval_search": "none"},
}
# Random actions also break the circles that a greedy policy walks in, which is part of what a random search does.
OTHER_WAYS = {"set-dqn": {"ε = 0.1": {"agent.eval_epsilon": 0.1}}, "cp": _SEARCHES}
ENDINGS = {
    "lava": "unrewarded_terminal_accuracy",
    "goal": "rewarded_terminal_accuracy",
    "none": "non_terminal_accuracy",
}


def dist_shift(agent: str, seed: int, folder: Path) -> Row:
    (preset, settings), began = AGENTS[agent], time.process_time()
    settings = settings | {"eval.episodes": EPISODES, "eval.period": 10**9}
    run = reverie.train(preset, "DistShift-v0", seed=seed, out=folder, overrides=settings)
    summary = json.loads((folder / "summary.json").read_text())
    row = {
        "agent": agent,
        "seed": seed,
        "steps": run.steps,
        "environment_steps": summary["environment_steps"],
        "success": {"training": run.eval_returns[seed]} | summary["seeds"][0]["variants"],
        "wall_seconds": round(run.wall_seconds),
        "cpu_seconds": round(time.process_time() - began),
        "curve": json.dumps(list(curve(read_table(folder / "episodes.csv"), run.steps))),
    }
    row["otherwise"] = success_otherwise(folder, seed, OTHER_WAYS.get(agent, {}))
    return row | {"probes": probe(folder, seed) if agent in ("dyna", "cp", "up") else {}}


def cartpole(preset: str, seeds: range, folder: Path) -> Row:
    """The step at which each seed's last 20 training episodes first have a mean of 475."""
    run = reverie.train(preset, "CartPole-v1", seed=seeds.start, seeds=len(seeds), out=folder)
    episodes, solved = read_table(folder / "episodes.csv"), []
    for seed in seeds:
        own = [row for row in episodes if row["seed"] == seed]
        windows = (own[end - 20 : end] for end in range(20, len(own) + 1))
        solved.append(
            next((last[-1]["step"] for last in windows if statistics.fmean(r["return"] for r in last) >= 475), None)
        )
    return {"preset": preset, "steps": run.steps, "solved_at": solved, "scores": list(run.eval_returns.values())}


def interval(rates: list[float]) -> str:
    """The mean over seeds, with its 95% Student interval, cut to what a rate can be."""
    mean, low, high, _ = mean_interval(np.array(rates))
    return f"{mean:.2f}" + ("" if low is None else f" ({max(low, 0):.2f}–{min(high, 1):.2f})")


def by_agent(rows: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    return ((agent, own) for agent in AGENTS if (own := [row for row in rows if row.get("agent") == agent]))


def success_lines(rows: list[Row]) -> Iterator[Row]:
    for agent, own in by_agent(rows):
        rates = {maps: interval([row["success"][maps] for row in own]) for maps in own[0]["success"]}
        yield {"agent": agent, **rates, "CPU min": f"{max(row['cpu_seconds'] for row in own) / 60:.1f}"}


def otherwise_lines(rows: list[Row]) -> Iterator[Row]:
    for agent, own in by_agent(rows):
        for way in own[0]["otherwise"]:
            yield {"agent": agent, "with": way, "ood-35": interval([row["otherwise"][way] for row in own])}


def ending_lines(rows: list[Row]) -> Iterator[Row]:
    """The worst seed's accuracy, on the training maps and on the transposed ones."""
    for agent, own in by_agent(rows):
        if probes := [row["probes"] for row in own if row["probes"]]:
            yield {"model of": agent} | {
                ending: ", ".join(f"{min(seed[maps][metric] for seed in probes):.1%}" for maps in probes[0])
                for ending, metric in ENDINGS.items()
            }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--agents", nargs="*", default=list(AGENTS), choices=AGENTS)
    parser.add_argument("--cartpole", nargs="*", default=["dqn", "dyna"], metavar="PRESET")
    parser.add_argument("--seed", type=int, default=920, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    options = parser.parse_args()
    file, seeds = options.results / "dyna.json", range(options.seed, options.seed + options.seeds)
    with contextlib.nullcontext() if options.show else scratch(options.runs) as folder:
        for seed in seeds if folder else ():
            for agent in options.agents:
                store_row(file, f"{agent} {seed}", dist_shift(agent, seed, folder / f"{agent}-{seed}"))
                note(f"{agent}, seed {seed}")
        for preset in options.cartpole if folder else ():
            store_row(file, f"CartPole {preset}", cartpole(preset, seeds, folder / f"cartpole-{preset}"))
    rows = read_rows(file)
    for lines in (success_lines, otherwise_lines, ending_lines):
        print(markdown(lines(list(rows.values()))))
    for name, row in rows.items():
        if figures := row.get("probes") or {key: row[key] for key in ("solved_at", "scores") if key in row}:
            print(name, figures)


if __name__ == "__main__":
    main()
