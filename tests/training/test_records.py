"""What a run leaves in its folder."""

import importlib.metadata
import json
import struct

import pytest
from run_folders import rows, summary, train_tiny
from tensorboardX.proto.event_pb2 import Event

from reverie.cli.main import run as command
from reverie.settings.policy_file import read_policy

SETTINGS = {"eval.episodes": 3, "eval.period": 100, "log.info_keys": ["is_success", "=age"]}
SEEDS = (5, 6)


@pytest.fixture(scope="module")
def seen():
    return []


@pytest.fixture(scope="module")
def run(tmp_path_factory, seen):
    return train_tiny(tmp_path_factory.mktemp("run"), SETTINGS, seed=5, seeds=2, callbacks=[seen.append])


def of_seed(run, name, seed):
    return [row for row in rows(run, name) if row["seed"] == str(seed)]


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def read_events(data):
    """A record is a length and a payload, each followed by its checksum."""
    while data:
        length, checksum = struct.unpack_from("<QI", data)
        payload = data[12 : 12 + length]
        assert checksum == masked_crc32c(data[:8])
        assert struct.unpack_from("<I", data, 12 + length) == (masked_crc32c(payload),)
        yield Event.FromString(payload)
        data = data[16 + length :]


@pytest.mark.parametrize("seed", SEEDS)
def test_episodes_follow_each_other_without_a_gap(run, seed):
    step = 0
    for row in of_seed(run, "episodes.csv", seed):
        step += int(row["length"])
        assert int(row["step"]) == step
    assert 400 - 9 < step <= 400


def test_info_keys_get_columns_and_a_formula_stays_text(run):
    episodes = rows(run, "episodes.csv")
    assert list(episodes[0]) == ["seed", "step", "return", "length", "is_success", "'=age"]
    assert all(float(row["'=age"]) == int(row["length"]) for row in episodes)
    assert {float(row["is_success"]) for row in episodes if row["length"] != "9"} == {1}
    assert {float(row["is_success"]) for row in episodes} == {0, 1}


@pytest.mark.parametrize("seed", SEEDS)
def test_evaluations_come_at_each_period_with_rising_seconds(run, seed):
    evals = of_seed(run, "evals.csv", seed)
    assert [(row["step"], row["episodes"]) for row in evals] == [(str(step), "3") for step in (100, 200, 300, 400)]
    seconds = [float(row["seconds"]) for row in evals]
    assert seconds == sorted(seconds) and seconds[0] < seconds[-1]


def test_the_summary_describes_the_run(run):
    written = summary(run)
    assert (written["format"], written["steps"], written["status"]) == (2, 400, "finished")
    assert 0 < written["training_seconds"] < written["wall_seconds"]
    assert written["versions"]["jax"] == importlib.metadata.version("jax")
    last = {seed: float(of_seed(run, "evals.csv", seed)[-1]["mean_return"]) for seed in SEEDS}
    assert {entry["seed"]: entry["eval_return"] for entry in written["seeds"]} == last == run.eval_returns


@pytest.mark.parametrize("which", ["last", "best"])
def test_the_saved_policies_repeat_their_evaluations(run, capsys, which):
    assert command(["eval", str(run.folder), "--which", which, "--json"]) == 0
    printed, expected = json.loads(capsys.readouterr().out), []
    for seed in SEEDS:
        evals = [(float(row["mean_return"]), int(row["step"])) for row in of_seed(run, "evals.csv", seed)]
        mean, step = max(evals) if which == "best" else evals[-1]
        assert read_policy(run, seed, which).step == step
        expected.append(mean)
    assert [entry["mean_return"] for entry in printed["seeds"]] == expected
    assert printed["mean_return"] == pytest.approx(sum(expected) / 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_tensorboard_events_hold_the_metrics(run, seen, seed):
    (path,) = run.folder.glob(f"tensorboard/seed-{seed}/*tfevents*")
    events = list(read_events(path.read_bytes()))
    assert events[0].file_version == "brain.Event:2"
    scalars = {(event.step, value.tag): value.simple_value for event in events for value in event.summary.value}
    expected = {(now.step, name): value for now in seen for name, value in now.seeds[seed].items()}
    expected |= {
        (int(row["step"]), "eval_return"): float(row["mean_return"]) for row in of_seed(run, "evals.csv", seed)
    }
    assert scalars == pytest.approx(expected, rel=1e-6)
    assert {(400, "loss"), (400, "return"), (400, "info/is_success")} < scalars.keys()
