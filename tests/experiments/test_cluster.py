"""What jobs ask of Ray. The node here claims a GPU that it lacks, which Ray schedules like a real one."""

import json
from pathlib import Path

import optuna
import pytest
from clusters import ray_head
from run_folders import summary
from sweeps import SETTINGS, read_sweep, run_sweep, write_env, write_sweep

from reverie import ReverieWarning
from reverie.cluster.joining import joined
from reverie.config.layers import Layer
from reverie.experiments import cluster, needs, tuning
from reverie.experiments.needs import Needs, Patience

WITNESS = """
import json, os, pathlib
from bandit import Bandit

def make(notes, name):
    seen = [name, os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("JAX_PLATFORMS")]
    pathlib.Path(notes, f"{os.getpid()}-{name}.json").write_text(json.dumps([os.getpid(), *seen]))
    return Bandit()
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        ray_head(tmp_path_factory.mktemp("ray"), patch, "--num-gpus=1", "--memory=4000000000") as (_, address),
    ):
        yield address


def node(name, is_alive=True, **resources):
    return {"NodeID": name, "Alive": is_alive, "Resources": resources}


def test_a_job_asks_for_its_replay_and_for_a_card_only_if_it_names_one(tmp_path):
    grid = {"replay.capacity": [10**6, 10**7], "train.device": ["auto", "gpu"]}
    jobs = read_sweep(Path(write_sweep(tmp_path, grid=grid)), tmp_path / "out", is_local=False)
    small, on_card, large, _ = map(Needs.of, jobs)
    assert (small.cards, on_card.cards) == (0, 1) and needs.PROCESS_BYTES < small.memory < on_card.memory
    assert large.memory - small.memory > 9 * 10**6 * 12  # an action, a reward and an ending for each transition


def test_one_node_must_have_it_all_and_a_new_node_renews_the_wait(monkeypatch):
    clock, patience, asked = [0.0], Patience(), Needs(8 * 10**9, 1)
    monkeypatch.setattr(needs.time, "monotonic", lambda: clock[0])
    nodes = [
        node("a", CPU=1, memory=9e9),
        node("b", CPU=1, GPU=1, memory=2e9),
        node("c", False, CPU=1, GPU=1, memory=9e9),
    ]
    patience.see(nodes)
    with pytest.warns(ReverieWarning, match="needs 8.0 GB .* a core and a GPU offers more than 2.0 GB.* 10 minutes"):
        assert not patience.refusal(asked)
    clock[0] += needs.JOIN_SECONDS
    assert "8.0 GB" in patience.refusal(asked) and not patience.refusal(asked._replace(cards=0))
    patience.see(nodes[:1])
    with pytest.warns(ReverieWarning, match="No node of the cluster has a core and a GPU"):
        assert not patience.refusal(asked)
    clock[0] += needs.JOIN_SECONDS
    patience.see([node("d", CPU=1, GPU=1, memory=9e9)])
    assert not patience.refusal(asked)


def test_only_a_job_with_a_card_sees_it_and_its_worker_serves_no_other(tmp_path, address):
    (tmp_path / "witness.py").write_text(WITNESS)
    devices = {"first": "auto", "second": "gpu", "third": "gpu", "fourth": "cpu"}
    cases = {name: {"train.device": device, "env.kwargs.name": name} for name, device in devices.items()}
    file = write_sweep(tmp_path, {"env.kwargs.notes": str(tmp_path)}, envs=["witness.py:make"], cases=cases)
    jobs = read_sweep(Path(file), tmp_path / "out", is_local=False)
    for note in tmp_path.glob("*.json"):
        note.unlink()
    with joined(address):
        results = {job.config.env.kwargs["name"]: result for job, result in cluster.on_cluster(jobs, at_once=1)}
    notes = [json.loads(note.read_text()) for note in tmp_path.glob("*.json")]
    process, seen = {own[1]: own[0] for own in notes}, {own[1]: own[2:] for own in notes}
    assert seen["first"] == seen["fourth"] == ["", "cpu"] and seen["second"][0] == seen["third"][0] == "0"
    assert len({process[name] for name in ("first", "second", "third")}) == 3
    assert process["fourth"] not in (process["second"], process["third"])
    assert results["first"].status == results["fourth"].status == "done"


def test_a_job_that_fits_no_node_fails_and_stops_no_other(tmp_path, address, monkeypatch):
    monkeypatch.setattr(needs, "JOIN_SECONDS", 0)
    file = Path(write_sweep(tmp_path, grid={"replay.capacity": [5 * 10**8, 128]}))
    large, small = run_sweep(file, tmp_path / "out", None, address).values()
    assert "offers more than 4.0 GB. Lower replay.capacity" in large.error and small.status == "done"


def test_a_job_that_always_crashes_is_given_up(tmp_path, address, monkeypatch):
    monkeypatch.setattr(cluster, "RETRIES", 1)
    file = Path(write_sweep(tmp_path, {"env.kwargs.fate": "crash"}))
    [result] = run_sweep(file, tmp_path / "out", None, address).values()
    assert result.status == "failed" and "lost 2 times in a row" in result.error


def test_a_study_prunes_scores_and_confirms_on_a_cluster(tmp_path, address):
    env, layers, out = write_env(tmp_path), [Layer("test", SETTINGS | {"train.steps": 400})], tmp_path / "out"
    (tmp_path / "space.toml").write_text("agent.gamma = [0.5]")
    request = tuning.Request(out, 1, 1, space=tmp_path / "space.toml", address=address)
    winner = tuning.tune("dqn", env, layers, (), request, print)
    assert winner.score == 3 and [one.score for own in winner.confirmed.values() for one in own.values()] == [3, 3]
    assert summary(out / "trials" / "0")["steps"] == 400 and not (out / "trials" / "0" / "checkpoints").exists()
    record = optuna.load_study(study_name="reverie", storage=request.url)
    assert len(record.trials[0].intermediate_values) >= 8
    values = {"value": -1, "intermediate_values": dict.fromkeys(range(8), 9)}
    record.add_trials([optuna.trial.create_trial(**values)] * 5)
    tuning.tune("dqn", env, layers, (), request._replace(trials=7, confirming_seeds=0), print)
    assert record.trials[6].state == optuna.trial.TrialState.PRUNED
    assert 150 <= summary(out / "trials" / "6")["steps"] < 200


def test_a_job_that_ray_kills_for_memory_fails(tmp_path, monkeypatch):
    always_full = {"RAY_memory_monitor_refresh_ms": "250", "RAY_memory_usage_threshold": "0.001"}
    with ray_head(tmp_path, monkeypatch, **always_full) as (_, address):
        [result] = run_sweep(Path(write_sweep(tmp_path)), tmp_path / "out", None, address).values()
    assert result.status == "failed" and "its node ran out of memory" in result.error
