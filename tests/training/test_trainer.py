"""What stops a run, and what it warns of."""

import re
import statistics
import tomllib

import numpy as np
import pytest
from run_folders import bits, checkpoints, contents, rows, saved_step, summary, train_tiny
from safetensors.numpy import load_file

import reverie
from reverie import InputError, ReverieWarning, RunError

LAST_POLICY = "policies/seed-0-last.safetensors"


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run that a callback stops at step 300, and all that another callback saw."""
    seen = []
    callbacks = [lambda now: now.step == 300, seen.append]
    return train_tiny(tmp_path_factory.mktemp("stopped"), {"eval.episodes": 2}, callbacks=callbacks), seen


def test_a_callback_stops_the_run_which_is_evaluated_and_saved(stopped):
    run, seen = stopped
    assert [now.step for now in seen] == [100, 200, 300]
    assert (run.steps, run.status, saved_step(run), summary(run)["status"]) == (300, "stopped", 300, "stopped")
    assert run.eval_returns == {0: float(rows(run, "evals.csv")[-1]["mean_return"])}


def test_a_callback_reads_the_metrics(stopped):
    run, seen = stopped
    metrics, returns = seen[-1].metrics, [float(row["return"]) for row in rows(run, "episodes.csv")]
    assert {"loss", "mean_q", "td_error", "gradient_norm", "epsilon", "action_entropy", "steps_per_second"} < {*metrics}
    assert metrics["episodes"] == len(returns)
    assert metrics["return"] == pytest.approx(statistics.fmean(returns[-20:]))


def test_the_error_of_a_callback_comes_out_as_it_is_and_the_run_is_saved(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        train_tiny(tmp_path, callbacks=[lambda now: (tmp_path / "absent").read_text()])
    assert saved_step(tmp_path) == 100


def test_stop_at_return_waits_for_a_full_window_and_yields_only_to_a_new_total(tmp_path):
    run = train_tiny(tmp_path, {"train.stop_at_return": 1, "log.every": 4})
    episodes = rows(run, "episodes.csv")
    assert min(float(row["return"]) for row in episodes) > 1
    assert run.status == "solved"
    assert 0 <= run.steps - int(episodes[19]["step"]) < 4

    before = contents(run)
    assert reverie.resume(run).status == "solved"
    assert contents(run) == before

    with pytest.warns(ReverieWarning, match="stop_at_return of 1.*train on to 600"):
        extended = reverie.resume(run, steps=600)
    assert (extended.steps, extended.status) == (600, "finished")
    assert tomllib.loads((tmp_path / "config.toml").read_text())["train"]["stop_at_return"] == "none"


@pytest.mark.parametrize("env", ["CartPole-v1", "drifting_env:Drift"])
def test_a_non_finite_loss_names_its_step_and_spares_the_checkpoint(tmp_path, env):
    settings = {
        "optimiser.learning_rate": "0:1e-3, 220:1e-3, 224:1e30",
        "checkpoint.seconds": 0,
        "agent.loss": "squared",
    }
    with pytest.raises(RunError, match="not finite at step") as failure:
        train_tiny(tmp_path, settings, env=env)
    # The update at step 224 is the first huge one, and the next computes a loss from it.
    assert re.search(r"at step (\d+)", str(failure.value))[1] == "228"
    assert 200 <= saved_step(tmp_path) < 228
    weights = [array for name, array in load_file(checkpoints(tmp_path)[-1]).items() if "/agent/" in name]
    assert weights and not any(np.isnan(array).any() for array in weights)


def test_init_from_starts_from_the_saved_weights(stopped, tmp_path):
    source, _ = stopped
    settings = {"train.init_from": source.folder, "optimiser.learning_rate": 0}
    run = train_tiny(tmp_path, settings, steps=100)
    ours, theirs = bits(run.folder / LAST_POLICY), bits(source.folder / LAST_POLICY)
    weights = [name for name in theirs if "network" in name]
    assert weights and all(ours[name] == theirs[name] for name in weights)


def test_init_from_refuses_another_network(stopped, tmp_path):
    with pytest.raises(InputError, match=r"Cannot start from .*shape"):
        train_tiny(tmp_path / "run", {"train.init_from": stopped[0].folder, "net.hidden": [8]})
    assert not (tmp_path / "run").exists()


def test_clipped_targets_and_an_absent_info_key_each_warn_once(tmp_path):
    settings = {"agent.support": [-0.1, 0.1], "log.info_keys": ["is_sucess"]}
    with pytest.warns(ReverieWarning) as caught:
        train_tiny(tmp_path, settings, preset="c51")
    messages = [str(warning.message) for warning in caught]
    assert sum("clipped. Widen agent.support" in message for message in messages) == 1
    assert sum("info['is_sucess']" in message for message in messages) == 1


def test_a_run_that_ends_in_its_warm_up_says_so(tmp_path):
    with pytest.warns(reverie.ReverieWarning, match="end before its warm-up of 40"):
        train_tiny(tmp_path, steps=20)
