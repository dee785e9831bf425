"""Runs jobs to their ends, here or on a cluster, and leaves alone those that have ended."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from reverie.cluster.joining import check_address, joined
from reverie.errors import InputError, Interrupted, warn
from reverie.experiments import cluster
from reverie.experiments.cards import places_for
from reverie.experiments.jobs import Job, Result, edited_code, train_folder
from reverie.experiments.sweep_file import Description, jobs_of
from reverie.experiments.sweep_record import SweepRecord
from reverie.experiments.workers import Died, in_workers, sparing_cards
from reverie.settings.provenance import code_digests, code_key
from reverie.settings.stored_presets import is_todays
from reverie.storage.folder import RunFolder
from reverie.wording import readable

Say = Callable[[str], object]


@sparing_cards()
def sweep(
    description: Description, out: Path, workers: int | None, address: str | None, say: Say, is_dry: bool = False
) -> dict[Path, Result]:
    if address is not None:
        check_address(address)
    if RunFolder(out).config.exists():
        raise InputError(f"{out} holds a run. Give --out a folder of its own.")
    record = SweepRecord(out)
    jobs = jobs_of(description, out, address is None, record)
    for job in jobs:
        job.check_folder()
    if kept := sorted(name for name in {job.preset for job in jobs} if not is_todays(name, [record.layer])):
        say(f"The sweep keeps the earlier settings of {', '.join(kept)} that it began with. A new --out takes today's.")
    if record.kept_lengths:
        lengths = " or ".join(f"{length:,}" for length in sorted(record.kept_lengths))
        say(f"Schedules stay sized for the {lengths} steps that the sweep began with. A new --out sizes them anew.")
    if is_dry:
        for job in jobs:
            say(f"{job.folder}{'  (done)' if job.ending() else ''}")
        return {}
    with joined(address), RunFolder(out).locked():
        record.save()
        return run_jobs(jobs, workers, say, on_cluster=address is not None)


def run_jobs(jobs: Sequence[Job], workers: int | None, say: Say, on_cluster: bool = False) -> dict[Path, Result]:
    results = {job.folder: ending for job in jobs if (ending := job.ending())}
    waiting, said = [job for job in jobs if job.folder not in results], set[str]()
    say(f"{len(jobs):,} runs" + (f", of which {len(results):,} are done." if results else "."))
    # Seed by seed, so that workers compile different programs, and a stopped sweep has some of each.
    waiting.sort(key=lambda job: job.config.train.seed)
    ends: Any = cluster.on_cluster(waiting, workers) if on_cluster else _locally(waiting, workers)
    try:
        with contextlib.closing(ends):
            for job, result in ends:
                results[job.folder] = result
                outcome = result.status if result.score is None else readable(result.score, 5)
                say(f"[{len(results)}/{len(jobs)}] {job.folder}: {outcome}")
                for message in (own for own in result.warnings if own not in said):
                    said.add(message)
                    warn(f"{job.folder}: {message}")
    except KeyboardInterrupt:
        done = sum(result.status == "done" for result in results.values())
        raise Interrupted(f"Interrupted with {done} of {len(jobs)} runs done. The same command continues.") from None
    return {job.folder: results[job.folder] for job in jobs}


def _locally(jobs: Sequence[Job], workers: int | None) -> Iterator[tuple[Job, Result]]:
    unstarted = []
    digests = {key: code_digests(config) for key, config in {code_key(job.config): job.config for job in jobs}.items()}

    def prepared(some: Sequence[Job]) -> Iterator[Job]:
        for job in some:
            # A worker keeps the modules that it has imported, so it would run a mix of old and new.
            if edited := edited_code(digests[code_key(job.config)], job.config):
                unstarted.append((job, Result("failed", error=f"Not started, after an edit to {edited}.")))
            else:
                job.prepare()
                yield job

    for device in dict.fromkeys(job.config.train.device for job in jobs):
        alike = [job for job in jobs if job.config.train.device == device]
        places = places_for(device, max(job.state_bytes for job in alike), workers)
        with contextlib.closing(in_workers(_train, prepared(alike), places)) as ends:  # type: ignore[type-var]
            for job, result in ends:
                if isinstance(result, Died) or result.status == "paused":
                    reason = result.reason if isinstance(result, Died) else "A signal stopped it."
                    result = Result("failed", error=reason)
                yield job, result
    yield from unstarted


def _train(job: Job) -> Result:
    return train_folder(job.folder, job.definitions)
