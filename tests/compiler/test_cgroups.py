"""Limits count wherever they stand above the process."""

import jax
import pytest

from reverie.compiler import cgroups, memory, runtime

SLURM_V2 = {
    "membership": "0::/slurm/job/task",
    "slurm/job/task/memory.max": "max",
    "slurm/job/task/memory.current": "100",
    "slurm/job/task/cpu.max": "max 100000",
    "slurm/job/memory.max": "9000",
    "slurm/job/memory.current": "5000",
    "slurm/job/memory.stat": "anon 2000\nactive_file 1000\ninactive_file 2000",
    "slurm/cpu.max": "250000 100000",
}
DOCKER_V1 = {
    "membership": "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.usage_in_bytes": "5000",
    "memory/memory.stat": "active_file 1\ntotal_active_file 1000\ntotal_inactive_file 2000",
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
}
NO_QUOTA = {"membership": "4:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, request):
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(runtime, "visible_cores", lambda: 64)


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V1], indirect=True)
def test_memory_and_cores_are_those_of_the_tightest_group():
    assert memory.free_bytes(jax.devices("cpu")[0]) == 7000
    assert runtime.usable_cores() == 3


@pytest.mark.parametrize("files", [NO_QUOTA, {}], indirect=True)
def test_without_limits_the_machine_counts():
    assert list(cgroups.memory_left()) == []
    assert runtime.usable_cores() == 64
