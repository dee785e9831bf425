"""However a run ends, its summary and its error say so."""

import contextlib
import signal
import subprocess
import sys
import threading
import time

import pytest
from drifting_env import Drift
from run_folders import saved_step, summary, train_tiny

from reverie import RunError
from reverie.errors import Interrupted
from reverie.loops.hosted import HostedLoop
from reverie.training import signals
from reverie.training.records import Records

pytestmark = pytest.mark.filterwarnings("ignore:This environment cannot be imported again")


def failing(at, fail):
    """An environment that calls `fail` in this step of its life, which is later than any trial's."""

    class Failing(Drift):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == at:
                fail()
            return super().step(action)

    return lambda: Failing()


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("error", [SystemExit(0), BrokenPipeError()], ids=repr)
def test_an_environment_that_exits_or_dies_fails_the_run(tmp_path, error):
    with pytest.raises(RunError, match=rf"(?=.*step \d+)(?=.*({type(error).__name__}|exit))"):
        train_tiny(tmp_path, env=failing(300, raising(error)))
    assert (summary(tmp_path)["status"], summary(tmp_path)["steps"]) == ("failed", saved_step(tmp_path))


def test_an_error_that_nothing_foresaw_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(HostedLoop, "advance", raising(GeneratorExit()))
    with pytest.raises(RunError, match=r"failed after step 0 \(GeneratorExit\)"):
        train_tiny(tmp_path)
    assert summary(tmp_path)["status"] == "failed"


def test_a_last_save_that_is_cut_short_does_not_leave_the_run_running(tmp_path, monkeypatch):
    def press_twice(now):
        monkeypatch.setattr(Records, "save", raising(KeyboardInterrupt()))
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, callbacks=[press_twice])
    assert summary(tmp_path)["status"] == "interrupted"


def test_a_signal_ends_a_step_that_hangs(tmp_path, monkeypatch):
    def hang():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(300)

    monkeypatch.setattr(signals, "HANG_SECONDS", 0.1)
    monkeypatch.setattr(signals, "EXIT_SECONDS", 300)
    with pytest.raises(Interrupted, match=r"in a call that had not returned. The last checkpoint is of step 0"):
        train_tiny(tmp_path, env=failing(300, hang))
    assert summary(tmp_path)["status"] == "interrupted"


def test_a_call_that_no_exception_ends_is_left_behind():
    script = """
import contextlib, signal, time
from reverie.threads import in_threads
from reverie.training import signals
signals.HANG_SECONDS = signals.EXIT_SECONDS = signals.POLL_SECONDS = 0.05
def hang(_):
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(300)
with signals.Signals() as watch:
    watch.before_exit = lambda: "Marked."
    signal.raise_signal(signal.SIGTERM)
    in_threads(hang, [None])  # any call from within reverie
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (130, "Marked.\n")


def test_a_slow_save_is_not_taken_for_a_hang(monkeypatch):
    for name, seconds in {"HANG_SECONDS": 0.0, "POLL_SECONDS": 0.01, "EXIT_SECONDS": 300}.items():
        monkeypatch.setattr(signals, name, seconds)
    is_whole = False
    with contextlib.suppress(KeyboardInterrupt), signals.Signals() as watch, watch.saving:
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.2)
        is_whole = True
    assert is_whole


def test_only_a_later_second_ctrl_c_interrupts_and_nothing_is_left_behind(monkeypatch):
    before = signal.getsignal(signal.SIGINT), set(threading.enumerate())
    with signals.Signals() as watch:
        monkeypatch.setattr(signals, "IMPATIENCE_SECONDS", 1e9)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert watch.received
        monkeypatch.setattr(signals, "IMPATIENCE_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before[0] and set(threading.enumerate()) <= before[1]


def test_under_nohup_a_hang_up_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signals.Signals() as watch:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not watch.received
