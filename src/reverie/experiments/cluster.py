"""Runs jobs on a Ray cluster. Run folders and the user's code travel with each task, so no disk is shared."""

import collections
import functools
import itertools
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from reverie.cluster.code import Code, Files, code_to_send, install, write_files
from reverie.compiler.memory import in_words
from reverie.errors import InputError, describe
from reverie.experiments.definitions import Definitions
from reverie.experiments.jobs import Job, Result, train_folder
from reverie.experiments.needs import Needs, Patience
from reverie.experiments.workers import sharing_machine
from reverie.settings.provenance import code_key
from reverie.storage.folder import RunFolder

CHECKPOINTS_PER_LEG = 10  # a run comes home this often, which bounds what the loss of a node costs
RETRIES = 5

Pruning = Callable[[Path], bool]  # whether the run in this folder should end early


def on_cluster(
    jobs: Iterable[Job], at_once: int | None = None, pruning: Callable[[], Pruning | None] = lambda: None
) -> Generator[tuple[Job, Result], None, None]:
    """Yields each job as it ends, on a cluster that is `joined`. It takes a job only once it can send it."""
    import ray

    code, running, losses = dict[Any, Any](), dict[Any, Job](), collections.Counter[Path]()
    remote = functools.cache(lambda needs: ray.remote(**needs.options())(_leg_on_card if needs.cards else _train_leg))

    def code_of(job: Job) -> Any:
        """Read once, so that every run gets the same."""
        if (key := (code_key(job.config), job.definitions is not None)) not in code:
            code[key] = ray.put(code_to_send(job.config, is_of_script=key[1]))
        return code[key]

    def send(job: Job) -> None:
        seconds = CHECKPOINTS_PER_LEG * job.config.checkpoint.seconds
        running[
            remote(Needs.of(job)).remote(_files_in(job.prepare()), code_of(job), job.definitions, seconds, pruning())
        ] = job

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
            "Lower replay.capacity or train.batch_size. For a large environment, start the node with fewer CPUs."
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


def _train_leg(
    files: Files, code: Code, definitions: Definitions | None, seconds: float, pruning: Pruning | None
) -> tuple[Result, Files]:
    began, is_pruned = time.monotonic(), False

    def pause_when_due(progress: Any) -> None:
        nonlocal is_pruned
        is_pruned = pruning is not None and pruning(folder)
        if is_pruned or (time.monotonic() - began > seconds and progress.step < progress.total_steps):
            raise KeyboardInterrupt

    with sharing_machine(), tempfile.TemporaryDirectory(prefix="reverie-") as scratch:
        folder = Path(scratch) / "run"
        write_files(folder, files)
        install(code)
        result = train_folder(folder, definitions, [pause_when_due])
        result = result._replace(status="pruned") if is_pruned and result.status == "paused" else result
        return result, _files_in(folder)


def _leg_on_card(*arguments: Any) -> tuple[Result, Files]:
    """Ray stores `max_calls` with a function when it first sends it, so a card's tasks need their own."""
    return _train_leg(*arguments)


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
