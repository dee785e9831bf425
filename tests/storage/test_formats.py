"""What a checkpoint of format 1 lacked is there once it has been read."""

import numpy as np
import pytest
from run_folders import rows
from stored_work import unpacked

from reverie.storage.arrays import within
from reverie.storage.checkpoints import load_checkpoint, stored_spaces
from reverie.storage.folder import RunFolder
from reverie.storage.formats import upgraded_archive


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


@pytest.mark.parametrize(
    ("marker", "replay", "suffix", "counts"),
    [
        ("actor/online/network/w target/network/w optimiser/count", "ring", "/head_mask", {"updates": 7}),
        (
            "value/actor/online/network/w value/target/network/w value/optimiser/count reward_range optimiser/count",
            "walked/ring",
            "/head_mask",
            {"updates": 7, "value/updates": 7},
        ),
        ("scale/variance optimiser/count", "ring", "/behaviour", {}),
        ("table", "ring", "", {}),
    ],
    ids=["value", "dyna", "muesli", "a user's agent"],
)
def test_built_in_agents_gain_a_count_of_updates_and_a_name_for_their_extras(marker, replay, suffix, counts):
    agent, extras = "seed-0/learner/agent/", f"seed-0/learner/replay/{replay}/extras"
    arrays = {agent + name: np.int32(7) for name in marker.split()} | {extras: np.zeros((1, 16), np.uint8)}
    chunks = {"store": 0, "arrays": {extras: {"shape": [9, 1, 3]}}}
    upgraded, header = upgraded_archive(arrays, {"chunks": chunks}, 1, ())
    assert extras + suffix in upgraded and list(header["chunks"]["arrays"]) == [extras + suffix]
    assert {name: own for name, own in within(agent[:-1], upgraded).items() if name.endswith("updates")} == counts
