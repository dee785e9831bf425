import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from sweeps import run_sweep, write_sweep
from worker_tasks import whereabouts

from reverie import ReverieWarning
from reverie.experiments import cards, sweeping
from reverie.experiments.jobs import Result
from reverie.experiments.workers import Place, in_workers

GB = 10**9


@pytest.fixture
def install(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)

    def card(index, size):
        stats = {"bytes_limit": size * GB, "bytes_in_use": 0}
        return SimpleNamespace(local_hardware_id=index, memory_stats=lambda: stats)

    def install(*sizes):
        found = [card(*pair) for pair in enumerate(sizes)]
        monkeypatch.setattr(cards, "cards_for", lambda device: [] if device == "cpu" else found)

    return install


def shares(places):
    assert all(place.holds_card for place in places)
    return [tuple(place.variables.values()) for place in places]


def test_each_card_takes_one_run_unless_more_are_asked_for(install):
    install(18, 18)
    assert shares(cards.places_for("auto", GB, None)) == [("0", "0.75"), ("1", "0.75")]
    assert shares(cards.places_for("gpu", GB, 3)) == [("0", "0.375"), ("1", "0.75"), ("0", "0.375")]
    assert shares(cards.places_for("gpu", GB, 1)) == [("0", "0.75")]


def test_a_card_takes_no_more_runs_than_it_holds(install):
    install(18, 6, 10)
    with pytest.warns(ReverieWarning, match="room for 3 at once, not 8"):
        assert [card for card, _ in shares(cards.places_for("gpu", 7 * GB, 8))] == ["0", "2", "0"]


def test_the_user_s_cards_and_share_are_what_is_divided(install, monkeypatch):
    install(18, 18)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
    last = cards.places_for("gpu", GB, 4)[-1]
    assert last.variables == {"CUDA_VISIBLE_DEVICES": "GPU-ab", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.25"}


def test_without_a_card_each_core_takes_a_run():
    assert cards.places_for("cpu", GB, None) == [Place({"JAX_PLATFORMS": "cpu"})] * cards.usable_cores()


def test_a_sweep_puts_each_run_where_its_device_is(tmp_path, install, monkeypatch):
    def note_places(_, jobs, places):
        for job in jobs:
            seen[job.folder.parent.name[-4:]] = [place.holds_card for place in places]
            yield job, Result("done")

    seen = {}
    install(18, 18)
    monkeypatch.setattr(sweeping, "in_workers", note_places)
    run_sweep(Path(write_sweep(tmp_path, grid={"train.device": ["cpu", "auto"]})), tmp_path / "out", 3, None)
    assert seen == {"=cpu": [False] * 3, "auto": [True] * 3}


def test_a_worker_sees_its_own_card_and_has_ended_before_the_next_takes_it(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    places, seen = [Place({"CUDA_VISIBLE_DEVICES": name}, holds_card=True) for name in "34"], {}
    for _, (process, card) in in_workers(whereabouts, range(3), places):
        seen[process] = card
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
    assert len(seen) == 3 and set(seen.values()) == {"3", "4"} and os.environ["CUDA_VISIBLE_DEVICES"] == "3,4"
