"""Every version must load and resume a run folder of format 1.

The fixture and its values were made by `python tests/fixtures/make_format_1.py`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from run_folders import rows, summary

import reverie

FOLDER = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.mark.shipped_compiler
def test_its_policy_gives_the_values_that_it_gave_when_new():
    known = json.loads(FOLDER.with_suffix(".json").read_text())
    policy, observations = reverie.load(FOLDER), np.array(known["observations"], np.float32)
    np.testing.assert_allclose(policy.values(observations), known["values"], rtol=1e-4, atol=1e-5)
    assert policy(observations).tolist() == np.argmax(known["values"], axis=1).tolist()


def test_a_copy_resumes_and_carries_on_its_open_episode(tmp_path):
    old = rows(FOLDER, "episodes.csv")
    run = reverie.resume(shutil.copytree(FOLDER, tmp_path / "run"), steps=summary(FOLDER)["steps"] + 600)
    new = rows(run, "episodes.csv")
    assert summary(run)["steps"] == summary(FOLDER)["steps"] + 600
    assert len(new) > len(old) and new[: len(old)] == old
    assert np.cumsum([int(row["length"]) for row in new]).tolist() == [int(row["step"]) for row in new]


def test_weights_that_were_saved_plain_load_into_layers_that_keep_them_transposed(monkeypatch):
    monkeypatch.setattr("reverie.nets.dense.LARGE_WEIGHTS", 1)
    test_its_policy_gives_the_values_that_it_gave_when_new()
