"""What the tests of worker processes give them to do."""

import os
import signal
import time
from pathlib import Path


def meet(task):
    """The survivor ends only once the other worker has been killed."""
    folder, fate = task
    if fate == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "raises":
        raise OSError("no storage")
    while fate == "survives" and not (folder / "gate").exists():
        time.sleep(0.02)
    return os.getpid()


def save_on_signal(folder):
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    Path(folder, f"working-{os.getpid()}").touch()
    while not stopped:
        time.sleep(0.02)
    time.sleep(0.2)
    Path(folder, "saved").touch()


def whereabouts(_):
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]
