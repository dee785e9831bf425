"""One trial of a study, as a worker runs it."""

import csv
import itertools
import shutil
import statistics
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from reverie.config.layers import Layer, replace
from reverie.errors import InputError, RunError, describe
from reverie.experiments.jobs import Job, checked_config, train_folder
from reverie.experiments.search_space import SearchSpace
from reverie.settings.config import RunConfig
from reverie.storage.folder import RunFolder

EVALUATIONS = 8  # in each trial
SCORED = 4  # a score is the mean of this many of the latest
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

    def config(self, parameters: dict[str, Any]) -> RunConfig:
        return checked_config(self.preset, self.env, [*self.layers, self.space.layer(parameters)])[1]

    def run_trial(self, turn: int) -> Verdict:
        record = self.open()
        trial = record.ask()
        self.folder_of(trial.number).mkdir(parents=True, exist_ok=True)
        trial.set_user_attr("turn", turn)
        try:
            score = self._train(record, trial, self.draw(record, trial))
        except optuna.TrialPruned:
            return Verdict(trial.number, "pruned", record.tell(trial, state=TrialState.PRUNED).value, "")
        except (InputError, RunError) as error:
            self.note_failure(record, trial.number, str(error))
            return Verdict(trial.number, "failed", None, str(error))
        record.tell(trial, score)
        return Verdict(trial.number, "complete", score, "")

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

    def _train(self, record: optuna.Study, trial: optuna.Trial, parameters: dict[str, Any]) -> float:
        config, folder = self.config(parameters), RunFolder(self.folder_of(trial.number))
        period = max(1, config.train.steps // EVALUATIONS)
        changes = {"eval.period": period, "eval.variants": {}, "train.threads": 1, "log.label": f"trial {trial.number}"}
        changes["log.every"] = max(1, min(config.log.every, period // 4))
        folder.require_unused()
        Job(folder.path, self.preset, replace(config, changes)).prepare()
        reported, is_pruned = 0, False

        def prune_if_behind(_: object) -> None:
            nonlocal reported, is_pruned
            for index, score in list(enumerate(_scores(folder.evals)))[reported:]:
                trial.report(score, index)
                reported, is_pruned = index + 1, is_behind(record, index, score)
            if is_pruned:
                raise KeyboardInterrupt

        result = train_folder(folder.path, [prune_if_behind])
        shutil.rmtree(folder.checkpoints, ignore_errors=True)  # a replay for each trial would fill the disk
        if result.status == "paused":
            raise optuna.TrialPruned if is_pruned else KeyboardInterrupt
        if result.status == "failed":
            raise RunError(result.error)
        return _scores(folder.evals)[-1]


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
    complete = record.get_trials(states=[TrialState.COMPLETE])
    others = [own.intermediate_values[index] for own in complete if index in own.intermediate_values]
    return (
        index >= FIRST_PRUNED and len(complete) >= FIRST_TRIALS and bool(others) and score < statistics.median(others)
    )


def _scores(evals: Path) -> list[float]:
    """The trial's score after each evaluation so far."""
    with evals.open(encoding="utf-8", newline="") as lines:
        steps = itertools.groupby(csv.DictReader(lines), lambda row: row["step"])
        means = [statistics.fmean(float(row["mean_return"]) for row in rows) for _, rows in steps]
    return [statistics.fmean(means[max(0, end - SCORED) : end]) for end in range(1, len(means) + 1)]
