import errno
import os
import subprocess
import sys
import time
from unittest import mock

import pytest

from reverie import InputError, RunError
from reverie.storage import locking
from reverie.storage.folder import RunFolder


def test_runs_that_start_together_get_folders_of_their_own(tmp_path):
    names = [RunFolder.fresh(tmp_path / "runs" / "dqn-v1.5").path.name for _ in range(3)]
    assert names == ["dqn-v1.5", "dqn-v1.5-2", "dqn-v1.5-3"]


def test_a_write_that_fails_leaves_the_file_as_it_was(tmp_path):
    def write_half(path):
        path.write_text("ne")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder = RunFolder(tmp_path)
    folder.write_text(folder.summary, "old")
    with pytest.raises(RunError, match=r"summary.json \(No space left"):
        folder.write(folder.summary, write_half)
    assert folder.summary.read_text() == "old"


def test_the_lock_admits_one_writer_at_a_time(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="Another process"), RunFolder(tmp_path).locked():
        pass
    with RunFolder(tmp_path).locked():
        pass


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def without_flock(monkeypatch, request):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(request.param, "no flock")))
    monkeypatch.setattr(locking, "RENEWAL_SECONDS", 0.05)


def test_without_flock_the_lock_still_admits_one_writer(tmp_path, without_flock):
    test_the_lock_admits_one_writer_at_a_time(tmp_path)


def test_without_flock_the_lock_of_a_run_that_was_killed_on_another_host_expires(tmp_path, without_flock, monkeypatch):
    script = (
        "import os, socket, sys; socket.gethostname = lambda: 'elsewhere'; import filelock\n"
        "lease = filelock.SoftFileLease(sys.argv[1], lease_duration=0.5); lease.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / ".lease"], check=True)
    assert "elsewhere" in (tmp_path / ".lease").read_text()
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.5)
    with RunFolder(tmp_path).locked():
        assert "elsewhere" not in (tmp_path / ".lease").read_text()


def test_a_writer_whose_lease_was_taken_writes_no_more(tmp_path, without_flock):
    folder = RunFolder(tmp_path)
    with folder.locked(), pytest.raises(RunError, match="took over"):
        (tmp_path / ".lease").unlink()
        for _ in range(3000):  # until the next renewal
            folder.write_text(folder.summary, "mine")
            time.sleep(0.02)
