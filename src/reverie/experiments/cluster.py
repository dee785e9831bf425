"""Runs jobs on a Ray cluster. Run folders and the user's code travel with each task, so no disk is shared."""

import collections
import functools
import importlib
import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reverie import plugins
from reverie.errors import InputError, describe, require, warn
from reverie.experiments.jobs import Job, Result, train_folder
from reverie.experiments.workers import sharing_machine
from reverie.settings.config import RunConfig
from reverie.settings.provenance import code_files, code_key, is_users
from reverie.storage.folder import RunFolder

CHECKPOINTS_PER_LEG = 10  # a run comes home this often, which bounds what the loss of a node costs
RETRIES = 5
CONNECT_SECONDS = 10.0

Files = dict[str, bytes]


class Code(NamedTuple):
    """Each path is the absolute one, without its root."""

    files: Files
    search_path: list[str]


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    require("--ray", "cluster", "ray")
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(f"--ray {address} is no address. Give HOST:PORT, ray://HOST:PORT, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`.") from None


def connect(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(f"Could not join the Ray cluster at {address} ({describe(error)}).") from error


def on_cluster(jobs: Sequence[Job]) -> Iterator[tuple[Job, Result]]:
    """Yields each job as it ends. Call `connect` first."""
    import ray

    remote, waiting, running = ray.remote(_train_leg), collections.deque(jobs), dict[Any, Job]()
    if any(job.config.train.device == "gpu" for job in jobs) and not ray.cluster_resources().get("GPU"):
        warn("The cluster has no GPU, so runs with train.device = gpu wait until one joins.")
    try:
        # Read once, so that every run gets the same code.
        configs = {code_key(job.config): job.config for job in jobs}
        code = {key: ray.put(code_to_send(config)) for key, config in configs.items()}
        while waiting or running:
            # More than there are cores, so that a cluster that can grow sees the demand.
            while waiting and len(running) < 2 * max(1, ray.cluster_resources().get("CPU", 1)):
                job = waiting.popleft()
                task = remote.options(num_cpus=1, num_gpus=int(job.config.train.device == "gpu"), max_retries=RETRIES)
                seconds = CHECKPOINTS_PER_LEG * job.config.checkpoint.seconds
                running[task.remote(_files_in(job.prepare()), code[code_key(job.config)], seconds)] = job
            for ready in ray.wait(list(running), timeout=1)[0]:
                job = running.pop(ready)
                try:
                    result, files = ray.get(ready)
                    _replace_files(RunFolder(job.folder), files)
                except (ray.exceptions.RayError, InputError) as error:
                    result = Result("failed", error=describe(error).strip().splitlines()[-1])
                if result.status == "paused":
                    waiting.appendleft(job)
                else:
                    yield job, result
    finally:
        ray.shutdown()


def _train_leg(files: Files, code: Code, seconds: float) -> tuple[Result, Files]:
    began = time.monotonic()

    def pause_when_due(progress: Any) -> None:
        if time.monotonic() - began > seconds and progress.step < progress.total_steps:
            raise KeyboardInterrupt

    with sharing_machine(), tempfile.TemporaryDirectory(prefix="reverie-") as scratch:
        folder, mirror = Path(scratch) / "run", Path(_mirror().name)
        os.environ[plugins.MIRROR] = str(mirror)
        for root, own in ((folder, files), (mirror, code.files)):
            for name, content in own.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
        # Ahead of any other version that the node has installed.
        sys.path[:0] = [str(mirror / own) for own in code.search_path if str(mirror / own) not in sys.path]
        importlib.invalidate_caches()
        return train_folder(folder, [pause_when_due]), _files_in(folder)


@functools.cache
def _mirror() -> tempfile.TemporaryDirectory[str]:
    """One for a worker's whole life, because the modules that it has imported stay."""
    return tempfile.TemporaryDirectory(prefix="reverie-code-")


def code_to_send(config: RunConfig) -> Code:
    """Only what is imported: a neighbouring file may hold anything."""
    found = [file for files in code_files(config).values() for file in files]
    paths, roots = {file.path for file in found}, dict.fromkeys(file.root for file in found)
    # Checking the sweep has also run the imports whose names are computed.
    for name, module in list(sys.modules.items()):
        path = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        stems = (root.joinpath(*name.split(".")) for root in roots)
        if is_users(name, path) and (path.parent if path.stem == "__init__" else path.with_suffix("")) in stems:
            paths.add(path)
    return Code({_rootless(path): path.read_bytes() for path in paths}, list(map(_rootless, roots)))


def _rootless(path: Path) -> str:
    return path.relative_to(path.anchor).as_posix()


def _files_in(folder: Path) -> Files:
    return {name: (folder / name).read_bytes() for name in _names_in(folder)}


def _names_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return [name for name in names if not name.startswith(".")]


def _replace_files(folder: RunFolder, files: Files) -> None:
    """In the order in which a run writes them, so that a kill in between leaves a folder that resumes."""

    def rank(name: str) -> tuple[bool, ...]:
        return name == "summary.json", name.startswith("policies/"), name.startswith("checkpoints/step-")

    with folder.locked():
        for name in sorted(files, key=rank):
            path = folder.path / name
            if not path.resolve().is_relative_to(folder.path.resolve()):
                raise InputError(f"The cluster sent a file {name!r}, which lies outside the run's folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            folder.write(path, lambda partial, content=files[name]: partial.write_bytes(content))  # type: ignore[misc]
        for name in set(_names_in(folder.path)) - set(files):
            if name.startswith("checkpoints/"):
                (folder.path / name).unlink()
