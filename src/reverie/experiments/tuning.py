"""Searches settings with Optuna, then checks the winner against the untuned settings on fresh seeds."""

import contextlib
import itertools
import urllib.parse
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import optuna
import tomli_w
from optuna.trial import TrialState

from reverie.cluster.joining import check_address, joined
from reverie.config.files import read_toml
from reverie.config.layers import Layer, differences, flat, replace, unpin_schedules
from reverie.envs.names.resolving import Env
from reverie.errors import InputError, Interrupted, RunError
from reverie.experiments import cluster
from reverie.experiments.cards import places_for
from reverie.experiments.definitions import Definitions
from reverie.experiments.jobs import Checked, Job, Result, checked_config, edited_code, for_seed
from reverie.experiments.search_space import SearchSpace, default_space
from reverie.experiments.sweep_file import OF_THE_SWEEP, shown
from reverie.experiments.sweeping import Say, run_jobs
from reverie.experiments.trials import EXCUSED, FIRST_TRIALS, SCORED_STATES, Study, failed_trials, open_storage
from reverie.experiments.workers import Died, in_workers, sparing_cards
from reverie.settings.config import RunConfig
from reverie.settings.plan import make_plan
from reverie.settings.provenance import code_digests
from reverie.settings.stored_presets import StoredPresets, is_todays, read_stored, to_store
from reverie.storage.folder import RunFolder
from reverie.storage.formats import FORMAT, check_format
from reverie.training.arguments import PathLike
from reverie.wording import readable

FIRST_SEED = 1000  # far from the seeds that results are usually reported on
INCIDENTAL = ("train.threads", "checkpoint.seconds", "env.search_path")
SETTINGS, ORIGIN = "reverie", "reverie's presets and code"  # the study's attributes
STORED_PRESETS_HEADING = """
# The preset and the defaults as they were when this was tuned. They stand in for those of a later release.
# Delete all from here on to use today's. Make your own changes above.
"""


class Request(NamedTuple):
    out: Path
    trials: int
    confirming_seeds: int
    workers: int | None = None
    space: PathLike | dict[str, Any] | None = None
    storage: str | None = None
    name: str = "reverie"
    address: str | None = None  # of a Ray cluster

    @property
    def url(self) -> str:
        return self.storage or f"sqlite:///{urllib.parse.quote(str(RunFolder(self.out).path / 'study.db'))}"


class Winner(NamedTuple):
    number: int
    score: float
    settings: dict[str, object]
    file: Path
    confirmed: dict[str, dict[Path, Result]]  # "tuned" and "untuned", by folder


@sparing_cards()
def tune(preset: str, env: Env, layers: Sequence[Layer], fixed: Collection[str], request: Request, say: Say) -> Winner:
    """`fixed` holds the keys that the default space must leave alone."""
    if request.address is not None:
        check_address(request.address)
    presets = to_store(preset, [Layer("the study", {}, _presets_of_study(request))])
    layers = (Layer("tuning", {"train.seed": FIRST_SEED}, presets), *layers)
    untuned = checked_config(preset, env, layers, request.address is None)
    study = _planned(untuned, layers, fixed, request)
    with joined(request.address), RunFolder(study.out).locked():
        record = study.open()
        _claim(study, record, presets)
        if not is_todays(study.preset, study.layers[:1]):
            say(f"The study keeps the earlier settings of {study.preset} that it began with. A new one takes today's.")
        _search(study, record, untuned.seed_bytes, request, say)
        if not record.get_trials(states=[TrialState.COMPLETE]):
            errors = [trial.user_attrs["error"] for trial in record.trials if "error" in trial.user_attrs]
            raise RunError(f"No trial was completed. The last failure: {errors[-1] if errors else 'none'}")
        best = record.best_trial
        tuned = study.checked(best.params)
        file = _write_config(study, tuned.config)
        confirmed = _confirm(study, {f"trial-{best.number}": tuned, "untuned": untuned}, request, say)
    settings = dict(study.space.layer(best.params).entries)
    return Winner(
        best.number, record.best_value, settings, file, dict(zip(("tuned", "untuned"), confirmed, strict=True))
    )


def _presets_of_study(request: Request) -> StoredPresets:
    """Empty for a study that has not begun."""
    if request.storage is None and not (RunFolder(request.out).path / "study.db").exists():
        return {}
    try:
        attributes = optuna.load_study(study_name=request.name, storage=open_storage(request.url)).user_attrs
    except (InputError, KeyError):  # the storage may lie in a folder that is yet to be made
        return {}
    if SETTINGS not in attributes:
        return {}
    origin = attributes.get(ORIGIN, {"format": 1, "presets": {}})
    return read_stored("The study", origin["presets"], check_format("The study", origin["format"]))


def _planned(untuned: Checked, layers: tuple[Layer, ...], fixed: Collection[str], request: Request) -> Study:
    source, table = "The default space", request.space
    if table is not None:
        source, table = ("space", table) if isinstance(table, dict) else (str(table), read_toml(Path(table)))
    preset, base, _, definitions = untuned
    if not base.eval.episodes:
        raise InputError("Trials are scored by evaluation, and eval.episodes is 0. Give it at least 1.")
    if base.train.steps <= base.warmup:
        raise InputError(f"A trial's {base.train.steps:,} steps end within its warm-up. Raise --steps.")
    if table is None:
        table = {key: entry for key, entry in default_space(base).items() if key not in fixed}
    space, out = SearchSpace(source, table, base), RunFolder(request.out)
    for key in space.table.keys() & set(fixed):
        raise InputError(f"{key} is both searched and given a value. Keep one.")
    if out.config.exists():
        raise InputError(f"{out.path} holds a run. Give --out a folder of its own.")
    choices = (choice for entry in space.table.values() if isinstance(entry, list) for choice in entry)
    definitions = Definitions.of(definitions.unpack() if definitions else None, [*flat(base).values(), *choices])
    place = out.path, request.url, request.name, request.address is None
    return Study(preset, base.env.id, layers, base, space, *place, definitions)


def _claim(study: Study, record: optuna.Study, presets: StoredPresets) -> None:
    """Scores from other settings, or from other code, would mislead the search."""
    identity = {key: shown(value) for key, value in flat(study.base).items() if key not in INCIDENTAL}
    identity["the search space"] = shown(study.space.table)
    identity |= {"the environment": study.definitions.env_name} if study.definitions else {}
    stored, code = record.user_attrs.get(SETTINGS), record.user_attrs.get(ORIGIN, {}).get("code", {})
    if stored is None and record.trials:
        raise InputError(f"The storage has a study named '{study.name}' that is not reverie's. Choose another --study.")
    way_out = "choose another --out; with --storage, another --study too."
    for key, now in identity.items():
        then = (stored or {}).get(key, now)
        if then != now and not (key in code and PurePath(then).name == PurePath(now).name):  # code may move
            raise InputError(
                f"The study began with {key} = {then}, and it is now {now}. Change that back, or {way_out}"
            )
    if stored is None and (study.out / "trials").exists():
        raise InputError(f"{study.out} holds the trials of another study. Choose another --out.")
    if not record.get_trials(states=SCORED_STATES):  # if all failed, the cause may have been repaired
        record.set_user_attr(EXCUSED, [trial.number for trial in record.get_trials(states=[TrialState.FAIL])])
    elif edited := edited_code(code, study.base):
        raise InputError(f"The study's trials were made before an edit to {edited}. Undo the edit, or {way_out}")
    record.set_user_attr(ORIGIN, {"format": FORMAT, "presets": presets, "code": code_digests(study.base)})
    record.set_user_attr(SETTINGS, identity)


def _search(study: Study, record: optuna.Study, seed_bytes: int, request: Request, say: Say) -> None:
    def is_own(trial: optuna.trial.FrozenTrial) -> bool:
        return study.folder_of(trial.number).exists()

    def open_trials() -> list[optuna.trial.FrozenTrial]:
        return list(filter(is_own, record.get_trials(states=[TrialState.RUNNING])))

    def ended() -> list[optuna.trial.FrozenTrial]:
        return [*record.get_trials(states=SCORED_STATES), *failed_trials(record)]

    def turns() -> Iterator[int]:
        """What another tuner on this storage ends meanwhile counts too."""
        first, own = len(record.trials), sum(map(is_own, ended()))
        for started in itertools.count():
            others = sum(not is_own(trial) for trial in ended())
            if own + started + others >= request.trials or edited_code(code, study.base):
                return
            yield first + started

    # This process holds the folder's lock, so its open trials are those of one that was stopped.
    for trial in open_trials():
        record.tell(trial.number, state=TrialState.FAIL)
        record.enqueue_trial(trial.params)
    done, failures, code = len(ended()), 0, record.user_attrs[ORIGIN]["code"]
    say(f"{request.trials} trials of {study.base.train.steps:,} steps" + (f"; {done} are done." if done else "."))
    train = study.base.train
    if study.is_local:
        places = places_for(train.device, train.seeds * seed_bytes, request.workers)
        ends: Any = in_workers(study.run_trial, turns(), places)
    else:
        at_once = request.workers or cluster.capacity("GPU" if train.device == "gpu" else "CPU")
        ends = study.run_on_cluster(turns(), at_once)
    try:
        with contextlib.closing(ends):
            for count, (turn, verdict) in enumerate(ends, 1):
                if isinstance(verdict, Died):
                    for trial in (own for own in open_trials() if own.user_attrs.get("turn") == turn):
                        study.note_failure(record, trial.number, verdict.reason)
                    say(f"[{done + count}/{request.trials}] A trial failed. {verdict.reason}")
                else:
                    outcome = verdict.error or ("" if verdict.score is None else readable(verdict.score, 5))
                    say(f"[{done + count}/{request.trials}] Trial {verdict.number} {verdict.state}: {outcome}")
                failures += isinstance(verdict, Died) or verdict.state == "failed"
                if failures == count >= FIRST_TRIALS and not record.get_trials(states=SCORED_STATES):
                    return
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command continues the study.") from None
    if edited := edited_code(code, study.base):
        raise RunError(
            f"The study stopped, after an edit to {edited}. Undo the edit to go on, or choose another --out."
        )


def best_toml(study: Study, tuned: RunConfig) -> str:
    """All that differs from the preset, and then the preset. Shares of the run stay shares, to suit any length."""
    presets, tuned = to_store(study.preset, study.layers), unpin_schedules(tuned)
    # These two decide which of the preset's layers apply.
    deciding = {key: flat(tuned)[key] for key in ("env.kwargs", "env.pixels")}
    plain = make_plan(study.preset, study.environment(), [Layer("tuning", deciding, presets)])
    plain.source.close()
    changes = differences(unpin_schedules(plain.config), tuned)
    changed = {key: new for key, (_, new) in changes.items() if key not in OF_THE_SWEEP}
    changed |= {key: value for key, value in deciding.items() if value or key == "env.pixels"}
    tables: dict[str, dict[str, Any]] = {}
    for key, value in changed.items():
        section, name = key.split(".")
        tables.setdefault(section, {})[name] = value
    own = tomli_w.dumps({"format": FORMAT, "preset": study.preset, **tables})
    return own + STORED_PRESETS_HEADING + tomli_w.dumps({"stored_presets": presets})


def _write_config(study: Study, tuned: RunConfig) -> Path:
    """An earlier file of another content is kept under a number."""
    text, path = best_toml(study, tuned), study.out / "best.toml"
    if path.exists() and path.read_bytes() != text.encode():
        path.rename(next(own for count in itertools.count(1) if not (own := study.out / f"best-{count}.toml").exists()))
    RunFolder(study.out).write_text(path, text)
    return path


def _confirm(study: Study, configs: dict[str, Checked], request: Request, say: Say) -> list[dict[Path, Result]]:
    first = study.base.seeds.stop
    groups = [
        [
            Job(
                study.out / "confirm" / name / f"seed-{seed}", study.preset, for_seed(labelled, seed), size, definitions
            )
            for seed in range(first, first + request.confirming_seeds)
        ]
        for name, (_, config, size, definitions) in configs.items()
        for labelled in [replace(config, {"log.label": f"{study.preset} {name}"})]
    ]
    jobs = list(itertools.chain(*groups))
    for job in jobs:
        job.check_folder()
    results = run_jobs(jobs, request.workers, say, not study.is_local) if jobs else {}
    return [{job.folder: results[job.folder] for job in group} for group in groups]
