"""Runs jobs on a Ray cluster. Run folders and the user's code travel with each task, so no disk is shared."""

import collections
import contextlib
import functools
import importlib
import itertools
import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reverie import plugins
from reverie.compiler.memory import in_words
from reverie.errors import InputError, describe, require
from reverie.experiments.jobs import Job, Result, train_folder
from reverie.experiments.needs import Needs, Patience
from reverie.experiments.workers import sharing_machine
from reverie.settings.config import RunConfig
from reverie.settings.provenance import code_files, code_key, is_users
from reverie.storage.folder import RunFolder

CHECKPOINTS_PER_LEG = 10  # a run comes home this often, which bounds what the loss of a node costs
RETRIES = 5
CONNECT_SECONDS = 10.0

Files = dict[str, bytes]
Pruning = Callable[[Path], bool]  # whether the run in this folder should end early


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


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """To no cluster, if there is no address."""
    if address is None:
        yield
        return
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(f"Could not join the Ray cluster at {address} ({describe(error)}).") from error
    try:
        yield
    finally:
        ray.shutdown()


def on_cluster(
    jobs: Iterable[Job], at_once: int | None = None, pruning: Callable[[], Pruning | None] = lambda: None
) -> Generator[tuple[Job, Result], None, None]:
    """Yields each job as it ends, while `connected`. A job is taken from `jobs` only once it can be sent."""
    import ray

    code, running, losses = dict[Any, Any](), dict[Any, Job](), collections.Counter[Path]()
    remote = functools.cache(lambda needs: ray.remote(**needs.options())(_leg_on_card if needs.cards else _train_leg))

    def code_of(job: Job) -> Any:
        """Read once, so that every run gets the same."""
        if (key := code_key(job.config)) not in code:
            code[key] = ray.put(code_to_send(job.config))
        return code[key]

    def send(job: Job) -> None:
        seconds = CHECKPOINTS_PER_LEG * job.config.checkpoint.seconds
        running[remote(Needs.of(job)).remote(_files_in(job.prepare()), code_of(job), seconds, pruning())] = job

    for job in jobs if isinstance(jobs, Sequence) else ():
        code_of(job)
    remaining, patience = iter(jobs), Patience()
    while True:
        # More than there are cores, so that a cluster that can grow sees the demand.
        for job in itertools.islice(remaining, max(0, (at_once or 2 * capacity("CPU")) - len(running))):
            send(job)
        if not running:
            return
        for ready in ray.wait(list(running), timeout=1)[0]:
            job = running.pop(ready)
            result = _brought_home(ready, job, losses)
            if result.status == "paused":
                send(job)
            else:
                yield job, result
        patience.see(ray.nodes())
        for task, job in list(running.items()):
            if refusal := patience.refusal(Needs.of(job)):
                ray.cancel(task)
                yield running.pop(task), Result("failed", error=refusal)


def capacity(resource: str) -> int:
    """At least 1."""
    import ray

    return max(1, int(ray.cluster_resources().get(resource, 0)))


def _brought_home(task: Any, job: Job, losses: collections.Counter[Path]) -> Result:
    """A leg that was lost counts as a pause, until that has happened too often in a row."""
    import ray
    from ray import exceptions

    try:
        result, files = ray.get(task)
        _replace_files(RunFolder(job.folder), files)
    except exceptions.OutOfMemoryError:
        reason = (
            f"Ray killed it, because its node ran out of memory. It had asked for {in_words(Needs.of(job).memory)}. "
            "Lower replay.capacity or train.batch_size. For a large environment, give the node fewer --num-cpus."
        )
        return Result("failed", error=reason)
    except (exceptions.RayTaskError, InputError) as error:
        return Result("failed", error=describe(error).strip().splitlines()[-1])
    except exceptions.RayError as error:
        losses[job.folder] += 1
        if losses[job.folder] <= RETRIES:
            return Result("paused")
        return Result(
            "failed",
            error=f"Its worker or node was lost {losses[job.folder]} times in a row ({type(error).__name__}). "
            "Look for a crash in the environment, or for a lack of memory.",
        )
    del losses[job.folder]
    return result  # type: ignore[no-any-return]


def _train_leg(files: Files, code: Code, seconds: float, pruning: Pruning | None) -> tuple[Result, Files]:
    began, is_pruned = time.monotonic(), False

    def pause_when_due(progress: Any) -> None:
        nonlocal is_pruned
        is_pruned = pruning is not None and pruning(folder)
        if is_pruned or (time.monotonic() - began > seconds and progress.step < progress.total_steps):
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
        result = train_folder(folder, [pause_when_due])
        return result._replace(status="pruned") if is_pruned and result.status == "paused" else result, _files_in(
            folder
        )


def _leg_on_card(*arguments: Any) -> tuple[Result, Files]:
    """Ray stores `max_calls` with a function when it first sends it, so a card's tasks need their own."""
    return _train_leg(*arguments)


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
