"""The limits that Docker, Slurm or systemd put on this process, at any level of its Linux control groups."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")

_MEMORY_FILES = (  # the limit, the usage, and what starts a total in memory.stat, in versions 2 and 1
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def memory_left() -> Iterator[int]:
    """In bytes, for each limit. Cached files count as used, but give way."""
    for group in _groups("memory"):
        for limit, usage, prefix in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):  # the other version's files, or a limit of "max"
                left = int((group / limit).read_text()) - int((group / usage).read_text())
                yield max(0, left + _cached_bytes(group, prefix))


def cpu_quotas() -> Iterator[int]:
    """In cores, rounded up."""
    for group in _groups("cpu"):
        for names in _QUOTA_FILES:
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cached_bytes(group: Path, prefix: str) -> int:
    with contextlib.suppress(OSError):
        lines = (line.split() for line in (group / "memory.stat").read_text().splitlines())
        return sum(int(size) for name, size in lines if name in (f"{prefix}active_file", f"{prefix}inactive_file"))
    return 0


def _groups(controller: str) -> Iterator[Path]:
    """This process's own, and those above it. A container may see only the top one, which is then its own."""
    with contextlib.suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (ROOT / (controllers and controller) / level for level in (own, *own.parents))
