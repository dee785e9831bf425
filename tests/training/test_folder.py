import errno
import os

import pytest

from reverie import InputError, RunError
from reverie.training.folder import RunFolder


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
