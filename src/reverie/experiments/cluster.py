"""Runs jobs on a Ray cluster. Run folders and the user's code travel with each task, so no disk is shared."""

import collections
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reverie.cluster.code import Code, Files, code_to_send, install, write_files
from reverie.errors import InputError, describe, warn
from reverie.experiments.jobs import Job, Result, train_folder
from reverie.experiments.workers import sharing_machine
from reverie.settings.provenance import code_key
from reverie.storage.folder import RunFolder

CHECKPOINTS_PER_LEG = 10  # a run comes home this often, which bounds what the loss of a node costs
RETRIES = 5


def on_cluster(jobs: Sequence[Job]) -> Iterator[tuple[Job, Result]]:
    """Yields each job as it ends. The caller has joined the cluster."""
    import ray

    remote, waiting, running = ray.remote(_train_leg), collections.deque(jobs), dict[Any, Job]()
    if any(job.config.train.device == "gpu" for job in jobs) and not ray.cluster_resources().get("GPU"):
        warn("The cluster has no GPU, so runs with train.device = gpu wait until one joins.")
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


def _train_leg(files: Files, code: Code, seconds: float) -> tuple[Result, Files]:
    began = time.monotonic()

    def pause_when_due(progress: Any) -> None:
        if time.monotonic() - began > seconds and progress.step < progress.total_steps:
            raise KeyboardInterrupt

    with sharing_machine(), tempfile.TemporaryDirectory(prefix="reverie-") as scratch:
        folder = Path(scratch) / "run"
        write_files(folder, files)
        install(code)
        return train_folder(folder, [pause_when_due]), _files_in(folder)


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
