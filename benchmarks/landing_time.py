"""Times a preset from the start of its process to a greedy mean of 200 over 20 episodes of LunarLander-v3.

The preset has no flags, and its compilation cache is empty. The checks, one in 10,000 steps, count as time.
"""

import math
import statistics

from measuring import Row, markdown, note, parser_for, read_rows, run_worker, scratch, store_row
from time_to_solve import outcome

RULES = {"goal": "solve", "library": "reverie", "env": "LunarLander-v3", "solved": 200, "episodes": 20}
RULES |= {"period": 10_000, "steps": 300_000, "limit": 180.0}


def line(preset: str, row: Row) -> Row:
    median = statistics.median(run["seconds"] if run["solved"] else math.inf for run in row["runs"])
    return {
        "preset": preset,
        "median s": f"{median:.1f}",
        "each seed": "; ".join(map(outcome, row["runs"])),
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--preset", default="auto")
    parser.add_argument("--seed", type=int, default=730, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    options = parser.parse_args()
    file, runs = options.results / "landing_time.json", []
    for seed in () if options.show else range(options.seed, options.seed + options.seeds):
        with scratch() as cache:
            runs.append({"seed": seed} | run_worker(options, RULES | {"preset": options.preset, "seed": seed}, cache))
        store_row(file, options.preset, {"rules": RULES, "runs": runs})
        note(f"seed {seed}: {outcome(runs[-1])}")
    print(markdown(line(*pair) for pair in read_rows(file).items()))


if __name__ == "__main__":
    main()
