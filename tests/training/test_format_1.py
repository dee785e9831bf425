"""Every version must load, evaluate and resume the run folders of format 1."""

import gymnasium
import numpy as np
import pytest
from run_folders import rows, summary
from stored_tasks import answers
from stored_work import KNOWN, unpacked

import reverie
from reverie.cli.main import run as run_command
from reverie.config.layers import Layer
from reverie.settings.plan import make_plan, reopen
from reverie.settings.policy_file import read_policy
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder

NAMES = [pytest.param(name, marks=[pytest.mark.shipped_compiler] * (name == "rainbow")) for name in KNOWN["runs"]]


@pytest.mark.parametrize("name", NAMES)
def test_a_policy_gives_the_values_and_actions_that_it_gave_when_new(name, tmp_path):
    folder, known = unpacked(tmp_path) / name, KNOWN["runs"][name]
    found = answers(reverie.load(folder), summary(folder)["env"])
    np.testing.assert_allclose(found["values"], known["values"], rtol=1e-4, atol=1e-5)
    assert found["actions"] == known["actions"]


@pytest.mark.parametrize("name", KNOWN["runs"])
@pytest.mark.filterwarnings("error::reverie.ReverieWarning", "ignore:.*(outside the support|without the mask)")
def test_a_run_resumes_and_carries_on_its_open_episode(name, tmp_path):
    folder = unpacked(tmp_path) / name
    old, steps = rows(folder, "episodes.csv"), summary(folder)["steps"] + 400
    new = rows(reverie.resume(folder, steps=steps), "episodes.csv")
    assert summary(folder)["steps"] == steps
    assert len(new) > len(old) and new[: len(old)] == old
    assert np.cumsum([int(row["length"]) for row in new]).tolist() == [int(row["step"]) for row in new]
    assert np.isfinite(answers(reverie.load(folder), summary(folder)["env"])["values"]).all()


@pytest.mark.parametrize("name", ["image", "masked", "mixed"])
def test_a_run_evaluates_to_its_stored_score(name, tmp_path, capsys):
    folder = unpacked(tmp_path) / name
    assert run_command(["eval", str(folder)]) == 0
    assert f"mean return {summary(folder)['seeds'][0]['eval_return']:.5g} " in capsys.readouterr().out


@pytest.mark.parametrize(("name", "preset"), [("masked", "qr-dqn"), ("m-iqn-hosted", "m-iqn"), ("muesli", "muesli")])
def test_a_new_run_that_starts_from_a_policy_reads_its_outputs_as_it_did(name, preset, tmp_path):
    folder = unpacked(tmp_path) / name
    plan = make_plan(preset, summary(folder)["env"], [Layer("test", {"train.init_from": str(folder)})])
    plan.source.close()
    assert not plan.config.agent.unbiased_mean


def test_a_mask_that_a_run_never_read_is_named_on_resuming_and_used_by_a_run_that_starts_from_it(tmp_path):
    folder = unpacked(tmp_path) / "rainbow"

    def masked():
        env = gymnasium.make("CartPole-v1")
        env.action_masks = lambda: [True, False]
        return env

    with pytest.warns(reverie.ReverieWarning, match="trained without the mask in action_masks"):
        reopen(*read_config(RunFolder(folder)), masked, read_policy(folder).spaces).source.close()
    plan = make_plan("rainbow", masked, [Layer("test", {"train.init_from": str(folder)})])
    plan.source.close()
    assert plan.source.spaces.actions.masked and plan.source.spaces.clipped
