import numpy as np
import pytest
from run_folders import checkpoints

from reverie import ReverieWarning
from reverie.training.archive import Archive
from reverie.training.checkpoints import load_checkpoint, save_checkpoint
from reverie.training.folder import RunFolder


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
