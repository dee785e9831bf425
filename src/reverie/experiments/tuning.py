"""Searches settings with Optuna, then checks the winner against the untuned settings on fresh seeds."""

import contextlib
import itertools
import urllib.parse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import optuna
import tomli_w
from optuna.trial import TrialState

from reverie.config.files import read_toml
from reverie.config.layers import Layer, differences, flat, replace
from reverie.errors import InputError, Interrupted, RunError
from reverie.experiments.jobs import Job, Result, checked_config, for_seed
from reverie.experiments.search_space import SearchSpace, default_space
from reverie.experiments.sweep import Say, run_jobs
from reverie.experiments.sweep_file import OF_THE_SWEEP, shown
from reverie.experiments.trials import FIRST_TRIALS, Study
from reverie.experiments.workers import Died, in_workers, sharing_machine
from reverie.training.config import RunConfig
from reverie.training.folder import RunFolder
from reverie.training.plan import make_plan
from reverie.training.runtime import usable_cores

FIRST_SEED = 1000  # far from the seeds that results are usually reported on
INCIDENTAL = ("train.threads", "checkpoint.seconds", "env.search_path")


class Request(NamedTuple):
    out: Path
    trials: int
    confirming_seeds: int
    workers: int | None = None
    space: Path | None = None
    storage: str | None = None
    name: str = "reverie"


class Winner(NamedTuple):
    number: int
    score: float
    settings: dict[str, object]
    file: Path
    confirmed: dict[str, list[Result]]  # "tuned" and "untuned", by seed


@sharing_machine()
def tune(preset: str, env: str, layers: Sequence[Layer], fixed: Collection[str], request: Request, say: Say) -> Winner:
    """`fixed` holds the keys that the default space must leave alone."""
    study = _planned(preset, env, (Layer("tuning", {"train.seed": FIRST_SEED}), *layers), fixed, request)
    with RunFolder(study.out).locked():
        record = study.open()
        _claim(study, record)
        _search(study, record, request, say)
        if not record.get_trials(states=[TrialState.COMPLETE]):
            errors = [trial.user_attrs["error"] for trial in record.trials if "error" in trial.user_attrs]
            raise RunError(f"No trial was completed. The last failure: {errors[-1] if errors else 'none'}")
        best = record.best_trial
        tuned = study.config(best.params)
        file = _write_config(study, tuned)
        confirmed = _confirm(study, {f"trial-{best.number}": tuned, "untuned": study.base}, request, say)
    settings = dict(study.space.layer(best.params).entries)
    return Winner(
        best.number, record.best_value, settings, file, dict(zip(("tuned", "untuned"), confirmed, strict=True))
    )


def _planned(preset: str, env: str, layers: tuple[Layer, ...], fixed: Collection[str], request: Request) -> Study:
    table = None if request.space is None else read_toml(request.space)
    preset, base = checked_config(preset, env, layers)
    if not base.eval.episodes:
        raise InputError("Trials are scored by evaluation, and eval.episodes is 0. Give it at least 1.")
    if base.train.steps <= base.warmup:
        raise InputError(f"A trial's {base.train.steps:,} steps end within its warm-up. Raise --steps.")
    if table is None:
        table = {key: entry for key, entry in default_space(base).items() if key not in fixed}
    space, out = SearchSpace(str(request.space or "The default space"), table, base), RunFolder(request.out)
    for key in space.table.keys() & set(fixed):
        raise InputError(f"{key} is both searched and given as a flag. Keep one.")
    if out.config.exists():
        raise InputError(f"{out.path} holds a run. Give --out a folder of its own.")
    url = request.storage or f"sqlite:///{urllib.parse.quote(str(out.path / 'study.db'))}"
    return Study(preset, base.env.id, layers, base, space, out.path, url, request.name)


def _claim(study: Study, record: optuna.Study) -> None:
    """Scores from other settings would mislead the search."""
    identity = {key: shown(value) for key, value in flat(study.base).items() if key not in INCIDENTAL}
    identity["the search space"] = shown(study.space.table)
    stored = record.user_attrs.get("reverie")
    if stored is None and record.trials:
        raise InputError(f"The storage has a study named '{study.name}' that is not reverie's. Choose another --study.")
    for key in (key for key in identity if (stored or {}).get(key, identity[key]) != identity[key]):
        raise InputError(
            f"The study began with {key} = {stored[key]}, and it is now {identity[key]}. "  # type: ignore[index]
            "Change that back, or choose another --out; with --storage, another --study too."
        )
    if stored is None and (study.out / "trials").exists():
        raise InputError(f"{study.out} holds the trials of another study. Choose another --out.")
    record.set_user_attr("reverie", identity)


def _search(study: Study, record: optuna.Study, request: Request, say: Say) -> None:
    def open_trials() -> list[optuna.trial.FrozenTrial]:
        running = record.get_trials(states=[TrialState.RUNNING])
        return [trial for trial in running if trial.user_attrs.get("folder", str(study.out)) == str(study.out)]

    # This process holds the folder's lock, so its open trials are those of one that was stopped.
    for trial in open_trials():
        record.tell(trial.number, state=TrialState.FAIL)
        record.enqueue_trial(trial.params)
    ended = (TrialState.COMPLETE, TrialState.PRUNED)
    done = sum(trial.state in ended or "error" in trial.user_attrs for trial in record.trials)
    done = done if record.get_trials(states=ended) else 0  # if all failed, the cause may have been repaired
    say(f"{request.trials} trials of {study.base.train.steps:,} steps" + (f"; {done} are done." if done else "."))
    turns, failures = itertools.islice(itertools.count(len(record.trials)), max(0, request.trials - done)), 0
    try:
        with contextlib.closing(in_workers(study.run_trial, turns, request.workers or usable_cores())) as ends:  # type: ignore[type-var]
            for count, (turn, verdict) in enumerate(ends, 1):
                if isinstance(verdict, Died):
                    for trial in (own for own in open_trials() if own.user_attrs.get("turn") == turn):
                        record.tell(trial.number, state=TrialState.FAIL)
                    say(f"[{done + count}/{request.trials}] A trial failed. {verdict.reason}")
                else:
                    outcome = verdict.error or ("" if verdict.score is None else f"{verdict.score:.5g}")
                    say(f"[{done + count}/{request.trials}] Trial {verdict.number} {verdict.state}: {outcome}")
                failures += isinstance(verdict, Died) or verdict.state == "failed"
                if failures == count >= FIRST_TRIALS and not record.get_trials(states=ended):
                    return
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command continues the study.") from None


def _write_config(study: Study, tuned: RunConfig) -> Path:
    """All that differs from the preset. An earlier file of another content is kept under a number."""
    # These two decide which of the preset's layers apply.
    deciding = {key: flat(tuned)[key] for key in ("env.kwargs", "env.pixels")}
    plain = make_plan(study.preset, study.env, [Layer("tuning", deciding)])
    plain.source.close()
    changed = {key: new for key, (_, new) in differences(plain.config, tuned).items() if key not in OF_THE_SWEEP}
    changed |= {key: value for key, value in deciding.items() if value or key == "env.pixels"}
    tables: dict[str, dict[str, object]] = {}
    for key, value in changed.items():
        section, name = key.split(".")
        tables.setdefault(section, {})[name] = value
    text, path = tomli_w.dumps({"preset": study.preset, **tables}), study.out / "best.toml"
    if path.exists() and path.read_bytes() != text.encode():
        path.rename(next(own for count in itertools.count(1) if not (own := study.out / f"best-{count}.toml").exists()))
    RunFolder(study.out).write_text(path, text)
    return path


def _confirm(study: Study, configs: dict[str, RunConfig], request: Request, say: Say) -> list[list[Result]]:
    first = study.base.seeds.stop
    groups = [
        [
            Job(study.out / "confirm" / name / f"seed-{seed}", study.preset, for_seed(labelled, seed))
            for seed in range(first, first + request.confirming_seeds)
        ]
        for name, config in configs.items()
        for labelled in [replace(config, {"log.label": f"{study.preset} {name}"})]
    ]
    jobs = list(itertools.chain(*groups))
    for job in jobs:
        job.check_folder()
    results = run_jobs(jobs, request.workers, say) if jobs else {}
    return [[results[job.folder] for job in group] for group in groups]
