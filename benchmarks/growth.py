"""Follows the resident memory of runs ten times their presets' length, with evaluations and frequent checkpoints."""

import json
import statistics
import sys

import psutil
from measuring import Row, markdown, note, parser_for, read_rows, run_process, scratch, store_row

import reverie

RUNS = {
    "rainbow, compiled": ("rainbow", 100_000, {}),
    "dqn, hosted": ("dqn", 100_000, {"env.native": False}),
    "muesli, compiled": ("muesli", 200_000, {}),
}
ENV, TIMES = "CartPole-v1", 10


def follow(name: str) -> list[int]:
    """The median of the resident bytes in each tenth of the run."""
    (preset, usual, settings), process = RUNS[name], psutil.Process()
    tenths: list[list[int]] = [[] for _ in range(TIMES)]

    def sample(progress: reverie.Progress) -> None:
        tenths[min((progress.step - 1) // usual, TIMES - 1)].append(process.memory_info().rss)

    with scratch() as folder:
        settings = settings | {"checkpoint.seconds": 1}
        reverie.train(preset, ENV, steps=TIMES * usual, out=folder / "run", overrides=settings, callbacks=[sample])
    return [round(statistics.median(own)) for own in tenths]


def line(name: str, row: Row) -> Row:
    # The first tenth still fills the replay, and compiles the evaluation.
    second, last = row["bytes"][1], row["bytes"][-1]
    return {
        "run": name,
        "steps": f"{row['steps']:,}",
        "MB in each tenth": ", ".join(f"{size / 1e6:.0f}" for size in row["bytes"]),
        "last over second": f"{last / second:.3f}×",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--follow", choices=RUNS, help="make this one run in this process, and store nothing")
    options = parser.parse_args()
    if options.follow:
        print(json.dumps(follow(options.follow)))
        return
    file = options.results / "growth.json"
    for name in () if options.show else options.runs:
        sizes = json.loads(run_process([sys.executable, __file__, "--follow", name]).output)
        store_row(file, name, {"steps": TIMES * RUNS[name][1], "bytes": sizes})
        note(name)
    print(markdown(line(*pair) for pair in read_rows(file).items()))


if __name__ == "__main__":
    main()
