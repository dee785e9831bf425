"""A run that stops and resumes ends with the same bits as one that never stopped."""

import functools
import re
import shutil
import tomllib

import pytest
import tomli_w
from drifting_env import Drift
from run_folders import (
    DRIFT,
    assert_same_run,
    checkpoints,
    contents,
    interrupt,
    rows,
    saved_step,
    summary,
    train_tiny,
)
from stored_work import unpacked

import reverie
from reverie import InputError, ReverieWarning, RunError
from reverie.storage import chunks

SCHEDULES = {"agent.epsilon": "0:1, 75%:0.1", "optimiser.learning_rate": "0:1e-2, 100%:1e-3"}


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("straight"), SCHEDULES).folder


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    """The same run, with checkpoints at step 200 and at one step before it."""
    folder = tmp_path_factory.mktemp("halfway")
    interrupt(functools.partial(train_tiny, folder, SCHEDULES | {"checkpoint.seconds": 0}), 200)
    return folder


def copied(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "a copy, déjà vu")


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("rainbow", "CartPole-v1", {"train.seeds": 2, "train.threads": 1, "replay.prioritized": True}),
        ("dqn", DRIFT, {"env.num_envs": 4, "env.frame_stack": 3, "agent.n_step": 2, "eval.episodes": 2}),
        ("dqn", "LunarLander-v3", {}),
    ],
    ids=["compiled", "hosted", "box2d"],
)
@pytest.mark.filterwarnings("error:.*does not repeat itself")
@pytest.mark.shipped_compiler
def test_resuming_after_the_replay_has_wrapped_gives_the_same_bits(tmp_path, monkeypatch, preset, env, settings):
    if env == "LunarLander-v3":
        pytest.importorskip("Box2D")
    else:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 400)  # so that the replay and some weights are chunked
    start = functools.partial(train_tiny, settings=settings | {"eval.period": 100}, preset=preset, env=env, steps=600)
    start(tmp_path / "straight")
    interrupt(functools.partial(start, tmp_path / "stopped"), 300)
    assert (saved_step(tmp_path / "stopped"), summary(tmp_path / "stopped")["status"]) == (300, "interrupted")

    run = reverie.resume(tmp_path / "stopped")

    assert (run.steps, run.status) == (600, "finished")
    assert_same_run(run, tmp_path / "straight")
    assert {row["seed"] for row in rows(run, "episodes.csv")} == set(map(str, range(settings.get("train.seeds", 1))))


def test_an_environment_that_ignores_its_seed_is_truncated_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 400)
    interrupt(functools.partial(train_tiny, tmp_path, {"env.kwargs": {"repeatable": False}}), 200)
    before = rows(tmp_path, "episodes.csv")

    with pytest.warns(ReverieWarning, match=r"1 open episode\(s\) were truncated"):
        reverie.resume(tmp_path)

    after = rows(tmp_path, "episodes.csv")
    assert after[: len(before)] == before
    assert int(after[len(before)]["step"]) - int(after[len(before)]["length"]) == 200
    assert saved_step(tmp_path) == 400


def test_a_new_total_extends_the_run_and_bends_no_schedule(straight, tmp_path):
    extended = reverie.resume(copied(straight, tmp_path), steps=800)

    config = tomllib.loads((extended.folder / "config.toml").read_text())
    assert config["train"]["steps"] == 800
    assert config["agent"]["epsilon"] == "0:1.0, 300:0.1"
    assert config["optimiser"]["learning_rate"] == "0:0.01, 400:0.001"
    # Nothing but the file is given, so this also shows that config.toml repeats a run.
    repeated = reverie.train("dqn", DRIFT, config=extended.folder / "config.toml", out=tmp_path / "repeated")
    assert_same_run(extended, repeated)


def test_resuming_a_finished_run_changes_nothing(straight, tmp_path):
    run = reverie.resume(copied(straight, tmp_path))
    assert (run.steps, run.status, run.wall_seconds) == (400, "finished", summary(straight)["wall_seconds"])
    assert contents(run) == contents(straight)


def test_resuming_a_finished_run_writes_a_damaged_policy_again(straight, tmp_path):
    folder = copied(straight, tmp_path)
    cut_in_half(folder / "policies" / "seed-0-last.safetensors")
    with pytest.raises(InputError, match=r"reverie\.resume writes it again"):
        reverie.load(folder)
    assert_same_run(reverie.resume(folder), straight)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"steps": 200}, "already taken 400 steps"), ({"env": "FrozenLake-v1"}, "spaces differ")]
)
def test_a_resume_that_cannot_work_is_refused_and_changes_nothing(straight, tmp_path, arguments, message):
    folder = copied(straight, tmp_path)
    with pytest.raises(InputError, match=message):
        reverie.resume(folder, **arguments)
    assert contents(folder) == contents(straight)


def test_a_lambda_warns_at_the_start_and_resumes_from_python(straight, tmp_path, monkeypatch):
    with pytest.warns(ReverieWarning, match="cannot be imported again"):
        interrupt(functools.partial(train_tiny, tmp_path, SCHEDULES, env=lambda: Drift()), 100)
    assert summary(tmp_path)["factory"].startswith("Drift ") and "factory" not in summary(straight)
    monkeypatch.setattr("reverie.settings.factories._held", {})  # as in another process
    with pytest.raises(InputError, match="Give it again with `env`"):
        reverie.resume(tmp_path)
    assert_same_run(reverie.resume(tmp_path, env=lambda: Drift()), straight)


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(straight, halfway, tmp_path):
    folder = copied(halfway, tmp_path)
    older, newest = checkpoints(folder)
    cut_in_half(newest)
    with pytest.warns(ReverieWarning, match=f"{newest.name} is damaged.*Falling back to {older.name}"):
        reverie.resume(folder)
    assert_same_run(folder, straight)


def test_a_run_with_no_sound_checkpoint_is_not_started_again(halfway, tmp_path):
    folder = copied(halfway, tmp_path)
    for path in checkpoints(folder):
        cut_in_half(path)
    before = contents(folder)
    with pytest.raises(InputError, match="no sound checkpoint"):
        reverie.resume(folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "deleted", [["checkpoints"], ["checkpoints", "policies"], ["checkpoints", "policies", "summary.json"]]
)
def test_a_run_whose_checkpoints_were_deleted_keeps_its_logs(halfway, tmp_path, deleted):
    folder = shutil.copytree(halfway, tmp_path / "run", ignore=shutil.ignore_patterns(*deleted))
    before = contents(folder)
    with pytest.raises(InputError, match="would overwrite the run's results"):
        reverie.resume(folder)
    assert contents(folder) == before


def test_a_deleted_newest_checkpoint_falls_back_with_a_warning(straight, halfway, tmp_path):
    folder = copied(halfway, tmp_path)
    older, newest = checkpoints(folder)
    newest.unlink()
    with pytest.warns(ReverieWarning, match=f"reached step 200, but .* missing. Falling back to {older.name}"):
        reverie.resume(folder)
    assert_same_run(folder, straight)


@pytest.mark.filterwarnings("error::reverie.ReverieWarning", "ignore:agent.atoms will do nothing")
def test_logs_that_a_spreadsheet_saved_again_lose_no_row(straight, halfway, tmp_path):
    folder = copied(halfway, tmp_path)
    later = (straight / "episodes.csv").read_text()  # with rows past the checkpoint, as after a kill
    (folder / "episodes.csv").write_text(later, encoding="utf-8-sig", newline="\r\n")
    assert_same_run(reverie.resume(folder), straight)


@pytest.mark.parametrize(
    ("key", "value"),
    [("train.seeds", 2), ("train.seed", 1), ("env.num_envs", 2), ("replay.capacity", 256), ("net.hidden", [8])],
)
def test_an_edit_that_the_saved_state_does_not_fit_is_refused_by_its_name(halfway, tmp_path, key, value):
    folder, (section, name) = copied(halfway, tmp_path), key.split(".")
    config = tomllib.loads((folder / "config.toml").read_text())
    old, config[section][name] = config[section][name], value
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    before = contents(folder)
    with pytest.raises(InputError, match=re.escape(f"config.toml: {key} was {old} and is now {value}. Change")):
        reverie.resume(folder)
    assert contents(folder) == before


def test_an_edit_to_a_run_of_format_1_is_refused_by_its_name(tmp_path):
    config = unpacked(tmp_path) / "rainbow" / "config.toml"
    config.write_text(re.sub(r"(?m)^capacity = .*", "capacity = 4000", config.read_text()))
    with pytest.raises(InputError, match=r"config.toml: replay.capacity was \d+ and is now 4000. Change"):
        reverie.resume(config.parent)


def test_a_run_killed_before_its_first_checkpoint_starts_again(straight, tmp_path):
    shutil.copy(straight / "config.toml", tmp_path)
    (tmp_path / "episodes.csv").write_text("seed,st")
    assert_same_run(reverie.resume(tmp_path), straight)


def test_a_full_disk_leaves_the_last_good_checkpoint(straight, halfway, tmp_path):
    resource = pytest.importorskip("resource")
    folder, limits, good = copied(halfway, tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE), {}

    def fill_disk(now):
        good.update({path: path.read_bytes() for path in checkpoints(folder)})
        resource.setrlimit(resource.RLIMIT_FSIZE, (checkpoints(folder)[-1].stat().st_size - 1000, limits[1]))

    with pytest.raises(RunError, match=r"Could not write .*step-0000000300.*last good checkpoint is untouched"):
        try:
            reverie.resume(folder, callbacks=[fill_disk])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert {path: path.read_bytes() for path in checkpoints(folder)} == good
    assert not (folder / ".partial").exists()
    assert_same_run(reverie.resume(folder), straight)
