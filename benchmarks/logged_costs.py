"""Times a fit beside d3rlpy's on the same log, network and batch; and the reading of large logs, with their memory."""

import json
import resource
import sys
import time
from pathlib import Path

import logged
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import suite_tasks
from measuring import HERE, Row, markdown, parser_for, read_rows, run_process, scratch, store_row

import reverie
from reverie.settings.for_log import plan_for_log
from reverie.storage.arrays import named

TASK, UPDATES, SEED = "queue", 20_000, 700
# Its own rate and target period are for millions of updates.
D3RLPY = {"learning_rate": 1e-3, "target_update_interval": 20, "alpha": 0.1}
COLUMNS, LENGTH = 8, 100


def beside_d3rlpy(python: str) -> Row:
    with scratch() as folder:
        log = logged.logged(TASK, "mediocre", logged.EPISODES["mediocre"][TASK], SEED, folder, "log.csv")[1]
        job = {"log": str(log), "task": TASK, "steps": UPDATES, "seed": SEED, "settings": D3RLPY}
        peer = json.loads(run_process([python, HERE / "peers" / "d3rlpy_worker.py", json.dumps(job)]).output)
        clock: list[tuple[int, float]] = []
        callbacks = [lambda progress: clock.append((progress.step, time.process_time()))]
        run = reverie.fit("cql", log, seed=SEED, out=folder / "run", overrides={"data.holdout": 0}, callbacks=callbacks)
        own = suite_tasks.mean_return(TASK, reverie.load(run))
    (random, best), (steps, seconds) = suite_tasks.scale_of(TASK), np.subtract(clock[-1], clock[0])
    return {
        "updates a CPU second": {"reverie": round(steps / seconds), "d3rlpy": round(peer["updates_per_second"])},
        "score": {
            name: round((mean - random) / (best - random), 3)
            for name, mean in (("reverie", own), ("d3rlpy", peer["return"]))
        },
    }


def write_log(path: Path, rows: int) -> None:
    random, row = np.random.default_rng(0), np.arange(rows)
    columns = {"episode": row // LENGTH} | {f"x{own}": random.random(rows, np.float32) for own in range(COLUMNS)}
    columns |= {"action": row % 4, "reward": random.random(rows, np.float32), "terminated": row % LENGTH == LENGTH - 1}
    pyarrow.csv.write_csv(pa.table(columns), path)


def read_cost(path: str) -> Row:
    """In a process of its own, and beyond the memory that its imports take."""
    import minari  # noqa: F401

    before, began = psutil.Process().memory_info().rss, time.process_time()
    arrays = named(plan_for_log("cql", path, None, []).episodes).values()
    seconds, peak = time.process_time() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    size = sum(own.nbytes for own in arrays)
    return {"CPU s": round(seconds, 1), "arrays, MB": round(size / 1e6), "peak over that": round(peak / size, 2)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--d3rlpy-python", default=sys.executable, help="an interpreter that has d3rlpy")
    parser.add_argument("--write", nargs=2, metavar=("FILE", "ROWS"), help="only write a log")
    parser.add_argument("--read", metavar="FILE", help="only read one")
    options = parser.parse_args()
    if options.write:
        return write_log(Path(options.write[0]), int(options.write[1]))
    if options.read:
        return print(json.dumps(read_cost(options.read)))
    file = options.results / "logged_costs.json"
    for rows in () if options.show else (2_500_000, 10_000_000):
        with scratch() as folder:
            run_process([sys.executable, __file__, "--write", folder / "log.csv", rows])
            cost = json.loads(run_process([sys.executable, __file__, "--read", folder / "log.csv"]).output)
        store_row(file, f"{rows:,} rows", cost)
    if not options.show:
        store_row(file, "d3rlpy", beside_d3rlpy(options.d3rlpy_python))
    stored = {name: {key: row[key] for key in row if key != "machine"} for name, row in read_rows(file).items()}
    print(markdown({"": key} | own for key, own in stored.pop("d3rlpy").items()))
    print(markdown({"log": name} | row for name, row in stored.items()))


if __name__ == "__main__":
    main()
