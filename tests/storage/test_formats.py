"""What a checkpoint of format 1 lacked is there once it has been read."""

from run_folders import rows
from stored_work import unpacked

from reverie.storage.arrays import within
from reverie.storage.checkpoints import load_checkpoint, stored_spaces
from reverie.storage.folder import RunFolder


def test_the_header_gains_the_settings_the_row_counts_and_the_old_reading(tmp_path):
    folder = RunFolder(unpacked(tmp_path) / "image")
    header, spaces = load_checkpoint(folder).header, stored_spaces(folder)
    assert header["settings"]["replay.capacity"] == 16 and header["settings"]["env.frame_stack"] == 2
    assert header["tables"] == {name: {"rows": len(rows(folder.path, name))} for name in ("episodes.csv", "evals.csv")}
    assert spaces.clipped and spaces.parts[0].cropped and spaces.actions.mask_search == "info"


def test_a_hosted_pool_has_logged_its_open_episodes_whole_and_no_finished_one(tmp_path):
    pool = within("seed-0/envs", load_checkpoint(RunFolder(unpacked(tmp_path) / "m-iqn-hosted")).arrays)
    assert pool["logged"].tolist() == [len(pool["actions"])] != [0]
    assert {name: own.tolist() for name, own in within("finished", pool).items()} == {
        "actions": [],
        "logged": [0],
        "digest": [0],
    }
