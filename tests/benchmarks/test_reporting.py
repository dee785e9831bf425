from concurrent.futures import ThreadPoolExecutor

import speed
import time_to_solve
from measuring import read_rows, store_row


def rates(*values):
    return [{"steps_per_second": value, "startup_seconds": 1.0} for value in values]


def test_rows_stored_at_the_same_time_are_all_kept(tmp_path):
    file = tmp_path / "results" / "rows.json"
    store_row(file, "0", {"value": "old"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: store_row(file, str(number), {"value": number}), range(8)))
    assert [row["value"] for row in read_rows(file).values()] == list(range(8))


def test_a_peer_counts_at_its_best_median():
    samples = {
        "reverie, hosted": rates(900, 800, 5_000),
        "SB3, 1 thread": rates(100, 999, 100),
        "SB3, 2 threads": rates(200),
    }
    [line] = speed.comparison_lines(speed.COMPARISONS["hosted"], samples)
    assert (line["against"], line["ratio"]) == ("SB3, 2 threads", "4.5×")


def test_a_cost_is_a_ratio_of_times():
    samples = {"reverie, prioritized 3-step": rates(800), "reverie": rates(1_000)}
    [line] = speed.comparison_lines(speed.COMPARISONS["prioritized"], samples)
    assert line["ratio"] == "1.25× the time"


def test_unsolved_runs_count_as_slower_than_any_solved_one():
    def median(*runs):
        row = {"runs": [{"solved": solved, "seconds": seconds, "steps": 5_000} for solved, seconds in runs]}
        return time_to_solve.line("any", row)["median s"]

    assert median((True, 10), (False, 1), (True, 20)) == "20.0"
    assert median((True, 10), (False, 1), (False, 2)) == "unsolved"
