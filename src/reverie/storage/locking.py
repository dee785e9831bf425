"""Admits one writer to a folder, with a lock that a killed process does not leave behind."""

import contextlib
import errno
import time
from pathlib import Path

import filelock

LEASE_SECONDS = 30.0
RENEWAL_SECONDS = 1.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on Lustre and NFS, with some mount options


def acquire(folder: Path) -> filelock.BaseFileLock | None:
    """None if another process holds the lock. The system drops it when its holder dies."""
    lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return _lease(folder / ".lease")
    return lock


def is_lost(lock: filelock.BaseFileLock | None) -> bool:
    """A lease passes to another process if its holder is suspended for too long."""
    return isinstance(lock, filelock.SoftFileLease) and lock.compromise is not None


def _lease(path: Path) -> filelock.BaseFileLock | None:
    """No host can see whether a process on another is alive, so the holder keeps touching a file."""
    lease = filelock.SoftFileLease(
        path, lease_duration=LEASE_SECONDS, heartbeat_interval=RENEWAL_SECONDS, thread_local=False
    )
    deadline, touches = time.monotonic() + 2 * LEASE_SECONDS, set[int]()
    while len(touches) < 2 and time.monotonic() < deadline:
        with contextlib.suppress(filelock.Timeout):
            lease.acquire(timeout=RENEWAL_SECONDS)
            return lease
        with contextlib.suppress(FileNotFoundError):
            touches.add(path.stat().st_mtime_ns)
    return None
