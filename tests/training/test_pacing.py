import signal

import pytest

from reverie.training import pacing


def test_calls_grow_gradually_and_shrink_at_once():
    pace = pacing.Pace()
    pace.note(1, 1e-9)
    assert pace.cycles == 4
    pace.note(4, 2 * pacing.CALL_SECONDS)
    assert pace.cycles == 2
    pace.note(2, 1000)
    assert pace.cycles == 1


def test_only_a_later_second_ctrl_c_interrupts_and_the_handlers_come_back(monkeypatch):
    before = signal.getsignal(signal.SIGINT)
    with pacing.Signals() as signals:
        monkeypatch.setattr(pacing, "IMPATIENCE_SECONDS", 1e9)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert signals.received
        monkeypatch.setattr(pacing, "IMPATIENCE_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before
