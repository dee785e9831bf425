from reverie.training import pacing


def test_calls_grow_gradually_and_shrink_at_once():
    pace = pacing.Pace()
    pace.note(1, 1e-9)
    assert pace.cycles == 4
    pace.note(4, 2 * pacing.CALL_SECONDS)
    assert pace.cycles == 2
    pace.note(2, 1000)
    assert pace.cycles == 1
