import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from clusters import free_port, ray_head
from run_folders import assert_same_run, contents, saved_step, summary
from sweeps import begin, read_sweep, run_sweep, wait_for, write_sweep

from reverie.cli.main import run as run_command
from reverie.cluster.code import code_to_send
from reverie.config.layers import flat, replace
from reverie.errors import InputError
from reverie.experiments import sweeping
from reverie.experiments.jobs import Result
from reverie.settings.provenance import code_digests


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "reverie", "sweep", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A sweep of three seeds that nothing disturbed."""
    folder = tmp_path_factory.mktemp("local")
    assert start(write_sweep(folder, seeds=3), "--out", folder / "out", "--workers", 1).wait() == 0
    return folder / "out" / "bandit.py_Bandit" / "dqn"


def test_a_file_gives_every_combination_its_own_folder_and_label(tmp_path):
    cases = {"plain": {}, "../far": {"agent": {"gamma": 0.5}, "env": {"kwargs": {"fate": "none"}}}}
    file = write_sweep(
        tmp_path, presets=["dqn", "C51"], seeds=[7, 9], cases=cases, grid={"net": {"hidden": [[4], [4, 4]]}}
    )
    jobs = read_sweep(Path(file), tmp_path / "out")
    assert len({job.folder for job in jobs}) == 16
    assert all(job.folder.resolve().parents[2] == tmp_path / "out" for job in jobs)
    config = jobs[-1].config
    assert (config.log.label, config.train.seed, config.agent.gamma) == ("c51 ../far net.hidden=[4,4]", 9, 0.5)
    assert (config.net.hidden, config.env.kwargs, config.train.steps) == ((4, 4), {"fate": "none"}, 400)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"preset": "dqn"}, "Did you mean 'presets'"),
        ({"presets": []}, "needs a list of presets"),
        ({"presets": ["dqn", "rainbo"]}, "Did you mean 'rainbow'"),
        ({"presets": ["dqn", "DQN"]}, "twice"),
        ({"envs": ["bandit.py:Bandit", "CartPol-v1"]}, "no environment 'CartPol-v1'"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seeds": 0}, "Give a count"),
        ({"steps": "many"}, "not a number"),
        ({"grid": {"agent.gamma": [0.9, 2]}}, "out of range"),
        ({"grid": {"agent.gamma": 0.9}}, "no list of values"),
        ({"grid": {"train.seed": [1]}}, "the sweep chooses"),
        ({"grid": {"agent.n_step": [1]}, "cases": {"a": {"agent.n_step": 2}}}, "in both"),
        ({"cases": {"a": {"agent.gama": 0.9}}}, "Did you mean 'agent.gamma'"),
        ({"cases": {"a": {}, "b": {"agent.backward": True, "agent.n_step": 3}}}, "dqn b on bandit.py:Bandit: The back"),
        ({"grid": {"replay.capacity": [10**11]}}, "Lower replay.capacity"),
        ({"grid": {f"env.kwargs.a{number}": [0, 1] for number in range(40)}}, "makes 1,099,511,627,776 runs"),
        ({"seeds": 10**9}, "1,000,000,000 seeds"),
        ({"cases": {"a": {"seeds": 3}}}, "Move it above"),
        ({"config": "absent.toml"}, "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_whole(tmp_path, capsys, document, message):
    assert run_command(["sweep", write_sweep(tmp_path, **document), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_sweep_leaves_the_variables_of_its_process_as_they_were(tmp_path, monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    assert run_command(["sweep", write_sweep(tmp_path), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    assert (os.getenv("PJRT_NPROC"), os.getenv("XLA_PYTHON_CLIENT_PREALLOCATE")) == (None, "true")


def test_an_argument_of_the_environment_names_a_folder_but_no_method(tmp_path):
    jobs = read_sweep(Path(write_sweep(tmp_path, grid={"env.kwargs.fate": ["a", "b"]})), tmp_path)
    assert [(job.folder.parent.name[-6:], job.config.log.label) for job in jobs] == [
        ("fate=a", "dqn"),
        ("fate=b", "dqn"),
    ]


def test_a_run_takes_new_settings_until_it_has_started_and_any_length_that_it_has_not_passed(tmp_path):
    [job] = read_sweep(Path(write_sweep(tmp_path)), tmp_path / "out")
    job.prepare()
    changed, shorter = (
        job._replace(config=replace(job.config, own)) for own in ({"agent.n_step": 2}, {"train.steps": 200})
    )
    changed.check_folder()
    (job.folder / "checkpoints").mkdir()
    (job.folder / "checkpoints" / "step-0000000200.safetensors").touch()
    shorter.check_folder()
    with pytest.raises(InputError, match="n_step = 1, and it is now 2"):
        changed.check_folder()
    (job.folder / "checkpoints" / "step-0000000300.safetensors").touch()
    with pytest.raises(InputError, match="300 steps already"):
        shorter.check_folder()


def test_more_steps_extend_every_run_with_the_schedules_that_the_sweep_began_with(tmp_path):
    def planned(steps, cases):
        file = write_sweep(tmp_path, {"agent.epsilon": "0:1, 50%:0.1"}, steps=steps, seeds=2, cases=cases)
        return Path(file), tmp_path / "out"

    begin(*planned(400, {"begun": {}, "waiting": {}}))
    jobs = read_sweep(*planned(4000, {"new": {}, "begun": {}, "waiting": {}, "own": {"train.steps": 1000}}))
    for job in jobs:
        job.check_folder()
    lengths = [(job.config.train.steps, flat(job.config)["agent.epsilon"]) for job in jobs]
    assert lengths == [(4000, "0:1.0, 200:0.1")] * 6 + [(1000, "0:1.0, 500:0.1")] * 2
    with pytest.raises(InputError, match=r"agent\.epsilon"):  # a shorter run would end in the middle of its schedules
        read_sweep(*planned(200, {"begun": {}}))[0].check_folder()


@pytest.mark.parametrize("edited", ["bandit.py", "stakes.py"])
def test_runs_from_before_an_edit_to_the_code_do_not_count(tmp_path, edited):
    job = begin(Path(write_sweep(tmp_path)), tmp_path / "out")
    job.check_folder()
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "STAKES = 4\n")
    with pytest.raises(InputError, match=r"before an edit to .*bandit\.py:Bandit .* Undo the edit"):
        job.check_folder()
    (job.folder / "summary.json").write_text(json.dumps({"code": code_digests(job.config), "code_edited": True}))
    with pytest.raises(InputError, match="resumed after an edit"):
        job.check_folder()


def test_an_edit_during_a_sweep_starts_no_further_run(tmp_path, monkeypatch):
    def edit_after_each(_, folders, __):
        for folder in folders:
            (tmp_path / "stakes.py").write_text("STAKES = 4")
            yield folder, Result("done")

    monkeypatch.setattr(sweeping, "in_workers", edit_after_each)
    first, second = run_sweep(Path(write_sweep(tmp_path, seeds=2)), tmp_path / "out", 1, None).values()
    assert (first.status, second.status) == ("done", "failed") and "after an edit" in second.error


def test_a_cluster_is_sent_only_the_files_that_are_imported(tmp_path):
    file = Path(write_sweep(tmp_path))
    for name in ("passwords.py", "computed_name.py", "unused/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "bandit.py").write_text((tmp_path / "bandit.py").read_text() + "__import__('computed' + '_name')")
    sent = code_to_send(read_sweep(file, tmp_path / "out")[0].config)
    assert {Path(name).name for name in sent.files} == {"bandit.py", "stakes.py", "computed_name.py"}


def test_an_address_where_no_cluster_listens_is_refused(tmp_path, capsys):
    flags = ["--out", str(tmp_path / "out"), "--ray", f"127.0.0.1:{free_port()}"]
    assert run_command(["sweep", write_sweep(tmp_path), *flags]) == 2
    assert "No Ray cluster answers" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_failures_are_listed_at_the_end_and_stop_no_other_run(tmp_path, capsys):
    file, out = write_sweep(tmp_path, grid={"env.kwargs.fate": ["crash", "error", "well"]}), tmp_path / "out"
    assert run_command(["sweep", file, "--out", str(out), "--workers", "1"]) == 1
    total, crash, error = capsys.readouterr().err.splitlines()[-3:]
    assert "fate=crash" in crash and "SIGKILL" in crash and "the rig is on fire" in error and "2 of 3" in total
    assert summary(next(out.glob("*/*well/seed-0")))["seeds"][0]["eval_return"] == 3


def test_a_stopped_sweep_goes_on_to_the_same_results_and_then_has_nothing_to_do(tmp_path, local, capsys):
    gate, out = tmp_path / "gate", tmp_path / "out"
    gate.touch()
    arguments = [write_sweep(tmp_path, {"env.kwargs.gate": str(gate)}, seeds=2), "--out", str(out), "--workers", "1"]
    process, runs = start(*arguments), out / "bandit.py_Bandit" / "dqn"
    wait_for(lambda: list(tmp_path.glob("waiting-*")), process)
    process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):  # it waits for its worker to save
        process.wait(1)
    gate.unlink()
    assert process.wait() == 130 and 0 < saved_step(runs / "seed-0") < 400
    assert run_command(["sweep", *arguments]) == 0
    for seed in ("seed-0", "seed-1"):
        assert_same_run(runs / seed, local / seed)
    before = contents(out)
    assert run_command(["sweep", *arguments]) == 0 and "2 are done" in capsys.readouterr().out
    write_sweep(tmp_path, {"env.kwargs.gate": str(gate), "agent.gamma": 0.5}, seeds=2)
    assert (
        run_command(["sweep", *arguments]) == 2 and "agent.gamma = 0.99, and it is now 0.5" in capsys.readouterr().err
    )
    assert contents(out) == before


def test_a_cluster_that_loses_a_worker_ends_with_the_results_of_a_local_sweep(tmp_path, local, monkeypatch):
    gate, code = tmp_path / "gate", tmp_path / "code"
    gate.touch()
    # With no time between checkpoints, a run comes home after every `log.every` steps.
    file = write_sweep(code, {"env.kwargs.gate": str(gate), "checkpoint.seconds": 0, "log.every": 200}, seeds=3)
    with ray_head(tmp_path, monkeypatch) as (head, address):
        process = start(file, "--out", tmp_path / "out", "--ray", address)
        try:
            [waiting] = wait_for(lambda: list(tmp_path.glob("waiting-*")), process)
            workers = psutil.Process(head.pid).children(recursive=True)
            [busy] = (own for own in workers if waiting.name == f"waiting-{own.pid}")
            shutil.rmtree(code)  # so the next worker can only have the code that was sent to it
            busy.kill()
            gate.unlink()
            assert process.wait(400) == 0, process.stderr.read()
        finally:
            process.kill()
    for seed in range(3):
        assert_same_run(tmp_path / "out" / "bandit.py_Bandit" / "dqn" / f"seed-{seed}", local / f"seed-{seed}")
