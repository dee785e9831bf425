"""One trial of a study, as a local worker or a cluster runs it."""

import contextlib
import functools
import math
import shutil
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from reverie.config.layers import Layer, replace
from reverie.envs.names.resolving import Env
from reverie.errors import InputError, RunError, describe
from reverie.experiments import cluster
from reverie.experiments.definitions import Definitions
from reverie.experiments.jobs import Checked, Job, Result, checked_config, train_folder
from reverie.experiments.scores import is_below, scores_in
from reverie.experiments.search_space import SearchSpace
from reverie.settings.config import RunConfig
from reverie.storage.folder import RunFolder
from reverie.wording import as_flags

EVALUATIONS = 8  # in each trial
FIRST_TRIALS = 5  # that are neither guided nor pruned
SQLITE_WAIT_SECONDS = 60
FIRST_PRUNED = 2  # the index of the first evaluation at which a trial may be pruned
SCORED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)
EXCUSED = "reverie's excused trials"  # the study's attribute for failures that were not their settings' fault


class Verdict(NamedTuple):
    number: int
    state: str
    score: float | None
    error: str


@dataclass(frozen=True)
class Study:
    preset: str
    env: str
    layers: tuple[Layer, ...]
    base: RunConfig
    space: SearchSpace
    out: Path
    url: str
    name: str
    is_local: bool = True
    definitions: Definitions | None = None  # with every object that the space may choose

    def environment(self) -> Env:
        return (self.definitions and self.definitions.unpack()) or self.env

    def open(self) -> optuna.Study:
        return optuna.create_study(
            storage=open_storage(self.url), study_name=self.name, direction="maximize", load_if_exists=True
        )

    def folder_of(self, number: int) -> Path:
        """A storage gives out each number once, so this exists only in the folder of the trial's own tuner."""
        return self.out / "trials" / str(number)

    def note_failure(self, record: optuna.Study, number: int, error: str) -> None:
        storage = open_storage(self.url)
        trial = storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(self.name), number)
        storage.set_trial_user_attr(trial, "error", error)
        record.tell(number, state=TrialState.FAIL)

    def checked(self, parameters: dict[str, Any]) -> Checked:
        return checked_config(
            self.preset, self.environment(), [*self.layers, self.space.layer(parameters)], self.is_local
        )

    @as_flags()
    def run_trial(self, turn: int) -> Verdict:
        record = self.open()
        trial = self._ask(record, turn)
        return self._tell(record, trial, lambda: self._train(record, trial, self.draw(record, trial)))

    def run_on_cluster(self, turns: Iterable[int], at_once: int) -> Iterator[tuple[int, Verdict]]:
        """This process asks and tells, so no node needs the storage. A leg is pruned by the bars at its start."""
        record, sent, refused = self.open(), dict[Path, tuple[int, optuna.Trial]](), list[tuple[int, Verdict]]()

        def jobs() -> Iterator[Job]:
            for turn in turns:
                trial = self._ask(record, turn)
                try:
                    job = self._job(trial, self.draw(record, trial))
                except InputError as error:
                    refused.append((turn, self._fail(record, trial, error)))
                else:
                    sent[job.folder] = turn, trial
                    yield job

        ends = cluster.on_cluster(jobs(), at_once, lambda: functools.partial(is_below, bars(record)))
        with contextlib.closing(ends):
            for job, result in ends:
                turn, trial = sent.pop(job.folder)
                for index, score in enumerate(scores_in(job.folder) if result.status != "failed" else ()):
                    trial.report(score, index)
                yield turn, self._tell(record, trial, functools.partial(_score, job.folder, result))
                while refused:
                    yield refused.pop(0)
        yield from refused

    def draw(self, record: optuna.Study, trial: optuna.Trial) -> dict[str, Any]:
        """TPE ignores failed trials, and so keeps trying what fails. It is shown a copy in which they are the worst."""
        seed = (self.base.train.seed + trial.number) % 2**32
        copy = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=FIRST_TRIALS)
        )
        failures = {own.number for own in failed_trials(record)}
        for own in record.trials:
            if own.number in failures:
                # A pruned trial with no score ranks below all others, and is among the good only if they are too few.
                state = TrialState.PRUNED
                copy.add_trial(
                    optuna.trial.create_trial(state=state, params=own.params, distributions=own.distributions)
                )
            elif own.state in (*SCORED_STATES, TrialState.RUNNING) and own.number != trial.number:
                copy.add_trial(own)
        proposal = self.space.suggest(copy.ask())
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            record.sampler = optuna.samplers.PartialFixedSampler(proposal, optuna.samplers.RandomSampler(seed))
        return self.space.suggest(trial)  # a trial that is started again keeps its own

    def _ask(self, record: optuna.Study, turn: int) -> optuna.Trial:
        trial = record.ask()
        self.folder_of(trial.number).mkdir(parents=True, exist_ok=True)
        trial.set_user_attr("turn", turn)
        return trial

    def _tell(self, record: optuna.Study, trial: optuna.Trial, scored: Callable[[], float]) -> Verdict:
        try:
            score = scored()
        except optuna.TrialPruned:
            return Verdict(trial.number, "pruned", record.tell(trial, state=TrialState.PRUNED).value, "")
        except (InputError, RunError) as error:
            return self._fail(record, trial, error)
        record.tell(trial, score)
        return Verdict(trial.number, "complete", score, "")

    def _fail(self, record: optuna.Study, trial: optuna.Trial, error: Exception) -> Verdict:
        self.note_failure(record, trial.number, str(error))
        return Verdict(trial.number, "failed", None, str(error))

    def _job(self, trial: optuna.Trial, parameters: dict[str, Any]) -> Job:
        (_, config, size, _), folder = self.checked(parameters), RunFolder(self.folder_of(trial.number))
        period = max(1, config.train.steps // EVALUATIONS)
        changes = {"eval.period": period, "eval.variants": {}, "train.threads": 1, "log.label": f"trial {trial.number}"}
        changes["log.every"] = max(1, min(config.log.every, period // 4))
        folder.require_unused()
        return Job(folder.path, self.preset, replace(config, changes), size, self.definitions)

    def _train(self, record: optuna.Study, trial: optuna.Trial, parameters: dict[str, Any]) -> float:
        folder, reported, is_pruned = self._job(trial, parameters).prepare(), 0, False

        def prune_if_behind(_: object) -> None:
            nonlocal reported, is_pruned
            for index, score in list(enumerate(scores_in(folder)))[reported:]:
                trial.report(score, index)
                reported, is_pruned = index + 1, is_behind(record, index, score)
            if is_pruned:
                raise KeyboardInterrupt

        result = train_folder(folder, self.definitions, [prune_if_behind])
        return _score(folder, result._replace(status="pruned") if is_pruned and result.status == "paused" else result)


def _score(folder: Path, result: Result) -> float:
    shutil.rmtree(RunFolder(folder).checkpoints, ignore_errors=True)  # a replay for each trial would fill the disk
    if result.status in ("paused", "pruned"):
        raise optuna.TrialPruned if result.status == "pruned" else KeyboardInterrupt
    if result.status == "failed":
        raise RunError(result.error)
    return scores_in(folder)[-1]


def open_storage(url: str) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    engine = {"connect_args": {"timeout": SQLITE_WAIT_SECONDS}} if url.startswith("sqlite") else {}
    try:
        return optuna.storages.RDBStorage(url, engine_kwargs=engine)
    except Exception as error:
        # Without the URL, which may hold a password.
        reason = describe(error.__cause__ or error).splitlines()[0].replace(url, "the URL")
        raise InputError(
            f"Cannot open the study's storage ({reason}). Give a URL such as sqlite:///study.db."
        ) from None


def failed_trials(record: optuna.Study) -> list[FrozenTrial]:
    """Without those that were only stopped."""
    excused = record.user_attrs.get(EXCUSED, ())
    return [own for own in record.trials if "error" in own.user_attrs and own.number not in excused]


def is_behind(record: optuna.Study, index: int, score: float) -> bool:
    """By its present score. Optuna's median pruner takes the best so far, and so spares a trial that has collapsed."""
    return score < bars(record).get(index, -math.inf)


def bars(record: optuna.Study) -> dict[int, float]:
    """The median score of the complete trials, for each evaluation at which a trial may be pruned."""
    complete = [own.intermediate_values for own in record.get_trials(states=[TrialState.COMPLETE])]
    indices = {index for own in complete for index in own if index >= FIRST_PRUNED and len(complete) >= FIRST_TRIALS}
    return {index: statistics.median(own[index] for own in complete if index in own) for index in indices}
