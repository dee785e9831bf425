import re
from types import SimpleNamespace

import pytest
from run_folders import DRIFT, train_tiny

from reverie import InputError
from reverie.loops import memory


def refusal(folder, capacity, seeds):
    with pytest.raises(InputError, match=r"Lower replay\.capacity") as caught:
        train_tiny(folder, {"replay.capacity": capacity}, env="CartPole-v1", seeds=seeds)
    assert not folder.exists()
    return str(caught.value)


def test_a_replay_that_cannot_fit_is_refused_with_its_size_for_all_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 10**9)
    messages = [refusal(tmp_path / "run", 100_000_000, seeds) for seeds in (1, 4)]
    one, four = (float(re.search(r"needs ([\d.]+) GB", message)[1]) for message in messages)
    assert one >= 2.4  # four float32 numbers, a reward and an action in each of 10⁸ transitions
    assert four == pytest.approx(4 * one, abs=0.3)
    fitting = int(re.search(r"to ([\d,]+) or less", messages[0])[1].replace(",", ""))
    assert 0.5 < one * fitting / 100_000_000 < 1


def test_a_replay_beyond_any_machine_is_refused(tmp_path):
    assert "GB" in refusal(tmp_path / "run", 10**13, 1)


@pytest.mark.parametrize("env", ["CartPole-v1", DRIFT], ids=["compiled", "hosted"])
def test_an_update_that_cannot_fit_is_refused_before_it_runs(tmp_path, monkeypatch, env):
    monkeypatch.setattr("reverie.compiler.memory.free_bytes", lambda device: 10**8)
    with pytest.raises(InputError, match=r"Training needs [\d.]+ GB .* Lower train.batch_size.$"):
        train_tiny(tmp_path, {"train.batch_size": 1_000_000, "net.hidden": [256]}, env=env)
    assert not (tmp_path / "config.toml").exists()


@pytest.mark.parametrize(
    ("preset", "key"), [("c51", "agent.atoms"), ("qr-dqn", "agent.quantiles"), ("dqn", "net.hidden")]
)
def test_a_network_that_cannot_fit_is_refused_by_the_setting_at_fault(tmp_path, preset, key):
    with pytest.raises(InputError, match=rf"The networks need .* Lower {key}.$"):
        train_tiny(tmp_path, {key: 10**13}, preset=preset)


def test_thousands_of_layers_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"net.hidden has 5,000 layers"):
        train_tiny(tmp_path, {"net.hidden": [8] * 5000})


@pytest.mark.parametrize(("host", "can_spill"), [(10**11, True), (10**9, False)])
def test_a_replay_beyond_the_card_is_told_how_to_use_the_host_s_memory(tmp_path, monkeypatch, host, can_spill):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 0.75 * 10**9, "bytes_in_use": 0})
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("reverie.compiler.memory.free_on_host", lambda: host)
    monkeypatch.setattr("reverie.training.session.check_memory", lambda *own: memory.check_memory(*own[:2], card))
    message = refusal(tmp_path / "run", 100_000_000, 1)
    shares = re.findall(r"TF_FORCE_UNIFIED_MEMORY=1 XLA_CLIENT_MEM_FRACTION=([\d.]+),", message)
    needed = float(re.search(r"needs ([\d.]+) GB", message)[1])  # in cards, since this one has 1 GB
    assert list(map(float, shares)) == pytest.approx([needed + 0.5] * can_spill, abs=0.11)
