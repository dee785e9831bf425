import pytest
from peers.clocks import SolveClock, SteadyClock

RULES = {"launched": 100.0, "limit": 60, "solved": 475, "steps": 20_000}


@pytest.mark.parametrize("interval", [4, 2_000])
def test_rate_and_start_up_do_not_depend_on_how_often_a_worker_ticks(interval):
    # 2 s of imports, a warm-up of 1 s, 5 s of compilation, and then 500 steps a second.
    step, job = 0, {"launched": 100.0, "warmup": 200, "every": 4, "seconds": 3, "seeds": 32}
    clock = SteadyClock(job, lambda: 102 + step / 200 if step <= 200 else 108 + (step - 200) / 500)
    while not clock.tick(step):
        step += interval
    assert clock.result == pytest.approx({"steps_per_second": 32 * 500, "startup_seconds": 8})


@pytest.mark.parametrize(
    ("now", "step", "mean_return", "stops", "solved"),
    [
        (110, 5_000, 474.9, False, False),
        (110, 5_000, 475, True, True),
        (110, 20_000, 300, True, False),
        (110, 20_000, 500, True, True),
        (161, 5_000, 500, True, False),
    ],
)
def test_a_run_is_solved_only_by_a_good_evaluation_in_time(now, step, mean_return, stops, solved):
    clock = SolveClock(RULES, lambda: now)
    assert clock.check(step, mean_return) == stops
    assert clock.result == {"solved": solved, "seconds": now - 100, "steps": step, "mean_return": mean_return}
