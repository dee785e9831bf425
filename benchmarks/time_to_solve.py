"""Times each library's tuned DQN from the start of its process to a solved CartPole-v1.

Solved is a greedy mean of at least 475 over 20 episodes, checked every 5,000 steps; the checks count as time.
reverie and rejax train and check in JAX versions of CartPole, the others in Gymnasium's.
"""

import math
import statistics

from measuring import PEERS, Row, markdown, note, parser_for, read_rows, run_worker, scratch, store_row

RULES = {"goal": "solve", "env": "CartPole-v1", "solved": 475, "episodes": 20, "period": 5_000}
# They run in this order, and share one cache for each seed.
ENTRANTS = {
    "reverie, cold cache": {"library": "reverie", "preset": "dqn"},
    "reverie, warm cache": {"library": "reverie", "preset": "dqn"},
    "SB3, 1 thread": {"library": "sb3", "threads": 1},
    "SBX": {"library": "sbx"},
    "rejax": {"library": "rejax"},
}


def line(name: str, row: Row) -> Row:
    runs = row["runs"]
    median = statistics.median(run["seconds"] if run["solved"] else math.inf for run in runs)
    return {
        "library": name,
        "solved": f"{sum(run['solved'] for run in runs)} of {len(runs)}",
        "median s": f"{median:.1f}" if math.isfinite(median) else "unsolved",
        "each seed": "; ".join(map(outcome, runs)),
    }


def outcome(run: Row) -> str:
    spent = f"{run['seconds']:.1f} s, {run['steps']:,} steps"
    return spent if run["solved"] else f"unsolved after {spent}"


def main() -> None:
    parser, libraries = parser_for(__doc__, peers=True), ["reverie", *PEERS]
    parser.add_argument("--libraries", nargs="+", default=libraries, choices=libraries)
    parser.add_argument("--steps", type=int, default=100_000, help="give up after this many")
    parser.add_argument("--limit", type=float, default=180.0, help="give up at the first check after this many seconds")
    parser.add_argument("--seed", type=int, default=100, help="the first seed")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    options = parser.parse_args()
    if options.steps % RULES["period"]:
        parser.error(f"--steps must be a multiple of {RULES['period']:,}, so that every run ends at a check.")
    file, rules = options.results / "time_to_solve.json", RULES | {"steps": options.steps, "limit": options.limit}
    runs: dict[str, list[Row]] = {name: [] for name in ENTRANTS if ENTRANTS[name]["library"] in options.libraries}
    for seed in () if options.show else range(options.seed, options.seed + options.seeds):
        with scratch() as cache:
            for name, own in runs.items():
                own.append({"seed": seed} | run_worker(options, rules | ENTRANTS[name] | {"seed": seed}, cache))
                store_row(file, name, {"rules": rules, "runs": own})
                note(f"{name}, seed {seed}: {outcome(own[-1])}")
    stored = read_rows(file)
    print(markdown(line(name, stored[name]) for name in ENTRANTS if name in stored))


if __name__ == "__main__":
    main()
