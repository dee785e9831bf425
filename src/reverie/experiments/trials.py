"""One trial of a study, as a worker runs it."""

import csv
import itertools
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import optuna

from reverie.config.layers import Layer, replace
from reverie.errors import InputError, RunError, describe
from reverie.experiments.jobs import Job, checked_config, train_folder
from reverie.experiments.search_space import SearchSpace
from reverie.training.config import RunConfig
from reverie.training.folder import RunFolder

EVALUATIONS = 8  # in each trial
SCORED = 4  # a score is the mean of this many of the latest
FIRST_TRIALS = 5  # that are neither guided nor pruned
SQLITE_WAIT_SECONDS = 60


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

    def open(self, sampler_seed: int = 0) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        engine = {"connect_args": {"timeout": SQLITE_WAIT_SECONDS}} if self.url.startswith("sqlite") else {}
        try:
            storage = optuna.storages.RDBStorage(self.url, engine_kwargs=engine)
        except Exception as error:
            # Without the URL, which may hold a password.
            reason = describe(error.__cause__ or error).splitlines()[0].replace(self.url, "the URL")
            raise InputError(
                f"Cannot open the study's storage ({reason}). Give a URL such as sqlite:///study.db."
            ) from None
        return optuna.create_study(
            storage=storage,
            study_name=self.name,
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=sampler_seed % 2**32, n_startup_trials=FIRST_TRIALS),
            pruner=optuna.pruners.MedianPruner(FIRST_TRIALS, n_warmup_steps=2),
            load_if_exists=True,
        )

    def config(self, parameters: dict[str, Any]) -> RunConfig:
        return checked_config(self.preset, self.env, [*self.layers, self.space.layer(parameters)])[1]

    def run_trial(self, turn: int) -> Verdict:
        study = self.open(self.base.train.seed + turn)
        trial = study.ask()
        trial.set_user_attr("folder", str(self.out))
        trial.set_user_attr("turn", turn)
        try:
            score = self._train(trial)
        except optuna.TrialPruned:
            return Verdict(trial.number, "pruned", study.tell(trial, state=optuna.trial.TrialState.PRUNED).value, "")
        except (InputError, RunError) as error:
            trial.set_user_attr("error", str(error))
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            return Verdict(trial.number, "failed", None, str(error))
        study.tell(trial, score)
        return Verdict(trial.number, "complete", score, "")

    def _train(self, trial: optuna.Trial) -> float:
        config, folder = self.config(self.space.suggest(trial)), RunFolder(self.out / "trials" / str(trial.number))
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
                reported, is_pruned = index + 1, trial.should_prune()
            if is_pruned:
                raise KeyboardInterrupt

        result = train_folder(folder.path, [prune_if_behind])
        shutil.rmtree(folder.checkpoints, ignore_errors=True)  # a replay for each trial would fill the disk
        if result.status == "paused":
            raise optuna.TrialPruned if is_pruned else KeyboardInterrupt
        if result.status == "failed":
            raise RunError(result.error)
        return _scores(folder.evals)[-1]


def _scores(evals: Path) -> list[float]:
    """The trial's score after each evaluation so far."""
    with evals.open(encoding="utf-8", newline="") as lines:
        steps = itertools.groupby(csv.DictReader(lines), lambda row: row["step"])
        means = [statistics.fmean(float(row["mean_return"]) for row in rows) for _, rows in steps]
    return [statistics.fmean(means[max(0, end - SCORED) : end]) for end in range(1, len(means) + 1)]
