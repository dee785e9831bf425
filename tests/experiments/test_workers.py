import os
import subprocess
import sys

import psutil
from sweeps import wait_for
from worker_tasks import meet

from reverie.experiments.workers import Place, in_workers


def test_a_worker_has_one_thread(monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    assert list(in_workers(os.getenv, ["PJRT_NPROC"], [Place()])) == [("PJRT_NPROC", "1")]
    assert "PJRT_NPROC" not in os.environ


def test_a_death_or_an_error_costs_one_task_and_a_process_serves_many(tmp_path):
    results = {}
    fates = ("survives", "killed", "first", "raises", "second")
    for (_, fate), result in in_workers(meet, [(tmp_path, fate) for fate in fates], [Place()] * 2):
        results[fate] = result
        if fate == "second":
            (tmp_path / "gate").touch()
    assert "SIGKILL" in results["killed"].reason and "no storage" in results["raises"].reason
    assert results["first"] == results["second"] != results["survives"] > 0
    assert not any(psutil.pid_exists(results[fate]) for fate in ("first", "survives"))


def test_a_worker_whose_parent_is_killed_saves_and_ends(tmp_path):
    script = (
        "from worker_tasks import save_on_signal; from reverie.experiments.workers import Place, in_workers; "
        f"list(in_workers(save_on_signal, [{str(tmp_path)!r}], [Place()]))"
    )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    parent = subprocess.Popen([sys.executable, "-c", script], env=variables, stdout=subprocess.PIPE)
    wait_for(lambda: list(tmp_path.glob("working-*")), parent)
    parent.kill()
    parent.communicate(timeout=50)  # the worker holds the pipe open for as long as it lives
    assert (tmp_path / "saved").exists()
