import errno
import os

import numpy as np
import pytest
from run_folders import checkpoints, contents

from reverie import ReverieWarning, RunError
from reverie.storage import chunks
from reverie.storage.archive import Archive
from reverie.storage.checkpoints import load_checkpoint, save_checkpoint
from reverie.storage.folder import RunFolder


def save(folder, *steps):
    for step in steps:
        save_checkpoint(folder, step, Archive({"weights": np.ones(2)}, {"step": step}))


def kept_steps(folder):
    return [int(path.stem.removeprefix("step-")) for path in checkpoints(folder.path)]


def test_the_two_newest_are_kept(tmp_path):
    folder = RunFolder(tmp_path)
    save(folder, 0, 9, 10, 200)
    assert kept_steps(folder) == [10, 200]
    assert load_checkpoint(folder).header == {"step": 200}


def test_a_damaged_one_does_not_push_out_a_sound_one(tmp_path):
    folder = RunFolder(tmp_path)
    save(folder, 10, 20)
    checkpoints(tmp_path)[-1].write_bytes(b"")
    with pytest.warns(ReverieWarning, match="damaged"):
        assert load_checkpoint(folder).header == {"step": 10}
    save(folder, 30)
    assert kept_steps(folder) == [10, 30]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    return RunFolder(tmp_path)


def ring(step):
    """Ten chunks, of which each step overwrites the next."""
    rows = np.zeros((10, 100), np.uint8)
    for now in range(step):
        rows[now % 10] = now + 1
    return rows


def save_ring(folder, *steps):
    for step in steps:
        save_checkpoint(folder, step, Archive({"ring": ring(step)}, {"step": step}))


def loaded_step(folder):
    arrays, header = load_checkpoint(folder)
    np.testing.assert_array_equal(arrays["ring"], ring(header["step"]))
    return header["step"]


def chunk_files(folder):
    return set(folder.checkpoints.glob("*/*.chunk"))


def test_a_save_writes_only_what_changed_and_drops_what_is_not_needed(folder):
    save_ring(folder, 20, 21)
    for path in chunk_files(folder):
        os.utime(path, (0, 0))
    save_ring(folder, 22, 22)
    assert sum(path.stat().st_mtime > 0 for path in chunk_files(folder)) == 2
    assert len(chunk_files(folder)) == 20
    assert loaded_step(folder) == 22


@pytest.mark.parametrize("spoil", [os.remove, lambda path: os.truncate(path, 20)], ids=["missing", "cut"])
def test_no_one_chunk_spoils_both_checkpoints(folder, recwarn, spoil):
    steps = []
    for index in range(20):
        own = RunFolder(folder.path / str(index))
        own.path.mkdir()
        save_ring(own, 20, 21)
        spoil(sorted(chunk_files(own))[index])
        steps.append(loaded_step(own))
    assert sorted(steps) == [20] * 10 + [21] * 10
    assert sum("Falling back to step-0000000020" in str(warning.message) for warning in recwarn) == 10


def test_chunks_damaged_during_a_run_are_written_again(folder):
    save_ring(folder, 20, 21)
    for path in chunk_files(folder):
        path.write_bytes(path.read_bytes()[::-1])
    save_ring(folder, 22)
    assert loaded_step(folder) == 22


class Killed(BaseException):
    pass


@pytest.mark.parametrize("syncs", [0, 1, 2], ids=["first chunk", "second chunk", "listing"])
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "full disk"])
def test_a_save_that_ends_early_leaves_both_checkpoints(folder, monkeypatch, syncs, is_killed):
    save_ring(folder, 20, 21)
    before, allowed = contents(folder.checkpoints), iter(range(syncs))

    def tear(descriptor):
        if next(allowed, None) is None:
            os.ftruncate(descriptor, 20)
            raise Killed if is_killed else OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    failure = pytest.raises(Killed) if is_killed else pytest.raises(RunError, match=r"step-0000000022.*No space left")
    with monkeypatch.context() as patch, failure:
        patch.setattr(os, "fsync", tear)
        save_ring(folder, 22)
    after = contents(folder.checkpoints)
    assert before.items() <= after.items() and (is_killed or after == before)
    assert loaded_step(folder) == 21
    save_ring(folder, 22)
    assert (loaded_step(folder), len(chunk_files(folder))) == (22, 20)
