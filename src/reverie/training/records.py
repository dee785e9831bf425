"""Writes all that a run leaves in its folder, and reads it back to resume."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reverie.errors import InputError, RunError, warn
from reverie.evaluation.estimates import Estimate
from reverie.evaluation.evaluators import Returns, mean_of_worst
from reverie.loops.loop import Recordable
from reverie.settings.config import RETURN_WINDOW, RunConfig
from reverie.settings.policy_file import SavedPolicy, is_policy_of, save_policy
from reverie.spaces.observations import Spaces
from reverie.storage.archive import Archive
from reverie.storage.arrays import Arrays, loaded, named, under, within
from reverie.storage.checkpoints import save_checkpoint
from reverie.storage.folder import RunFolder
from reverie.storage.formats import FORMAT
from reverie.training.edits import edited_code, shaping_settings
from reverie.training.logs import Events
from reverie.training.progress import Progress
from reverie.training.run import Run
from reverie.training.statistics import Episode, Evaluation, SeedStatistics
from reverie.training.tables import EPISODE_COLUMNS, EVAL_COLUMNS, Extent, Table
from reverie.training.verdict import History, Verdict

LIBRARIES = ("reverie", "jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy")
GAME_LIBRARIES = {"atari": ("ale-py",), "minatar": ("pgx",), "": ()}


def seed_arrays(checkpoint: Archive, seed: int) -> Arrays:
    return within(f"seed-{seed}", checkpoint.arrays)


def spaces_of(checkpoint: Archive) -> Spaces:
    return Spaces.from_json(checkpoint.header["spaces"])


def ended_run(folder: RunFolder, config: RunConfig, checkpoint: Archive) -> Run | None:
    """The run, if under these settings it has nothing left to train and nothing to write again."""
    try:
        summary = folder.read_summary()
        if summary["status"] not in ("finished", "solved") or summary["steps"] != checkpoint.header["step"]:
            return None
        for entry in summary["seeds"]:
            for which in ("last",) if entry["best_step"] is None else ("last", "best"):
                if not is_policy_of(folder.policy(entry["seed"], which), config):
                    return None
        return Run.open(folder.path)
    except (InputError, OSError, ValueError, LookupError, TypeError):
        return None


class RunDescription(NamedTuple):
    preset: str
    config: RunConfig
    spaces: Spaces
    code: dict[str, str]  # digests of the user's own files, as they were imported
    family: str = ""  # of games
    factory: str | None = None  # what an environment that only a script knows is made of


class Records:
    """Making them only reads the folder. Writing begins with `open`."""

    def __init__(
        self, folder: RunFolder, run: RunDescription, loop: Recordable, checkpoint: Archive | None, began: float
    ) -> None:
        self._folder, self._run, self._loop, config = folder, run, loop, run.config
        header = checkpoint.header if checkpoint else {}
        self.step: int = header.get("step", 0)
        self.training_seconds: float = header.get("training_seconds", 0.0)  # inside the loop alone
        self._logged, self._warned = (self.step, self.training_seconds), set[str]()
        self._origin = began - header.get("wall_seconds", 0.0)
        self._first_step, self._earlier = self.step, header
        self.statistics = [SeedStatistics(config, seed, run.spaces.actions, loop.metric_names) for seed in config.seeds]
        if checkpoint is not None:
            for stats in self.statistics:
                if not (saved := within("ledger", seed_arrays(checkpoint, stats.seed))):
                    raise InputError(f"{folder.path} has no seed {stats.seed}. Change train.seed and train.seeds back.")
                stats.restore(loaded(saved))
        infos = [(key, float) for key in config.log.info_keys]
        self._episodes = Table(folder, folder.episodes, [*EPISODE_COLUMNS.items(), *infos])
        self._evals = Table(folder, folder.evals, [*EVAL_COLUMNS.items()])
        self._variants = Table(folder, folder.variants, [*EVAL_COLUMNS.items(), ("variant", str)])
        self._tables = [self._episodes, self._evals]
        if config.variants and config.eval.episodes:
            self._tables.append(self._variants)
        self.verdicts: dict[int, Verdict] = {}  # of a run that is ending
        self.estimates: dict[int, Estimate] = {}  # of a fit that is
        self._saved: dict[str, Any] = {}  # the summary at the newest checkpoint
        if checkpoint is not None:
            self._rewind_tables(header["tables"])
            self._saved = self._summary("running")

    def open(self) -> None:
        for table in self._tables:
            table.open()
        seeds = self._run.config.seeds
        self._events = {seed: Events(self._folder.tensorboard / f"seed-{seed}", self.step) for seed in seeds}

    @property
    def saved_step(self) -> int:
        return int(self._saved["steps"])

    @property
    def wall_seconds(self) -> float:
        """Summed over every process that has worked on this run."""
        return time.monotonic() - self._origin

    @property
    def played_steps(self) -> int:
        """With those that the agent plays without counting them, as Dyna does to imagine."""
        return self.step * self._loop.collectors

    @property
    def eval_returns(self) -> dict[int, float]:
        """Of the seeds whose present policy has been evaluated."""
        return {
            stats.seed: stats.last.mean_return
            for stats in self.statistics
            if stats.last and stats.last.step == self.step
        }

    @property
    def has_reached_goal(self) -> bool:
        goal = self._run.config.train.stop_at_return
        return goal is not None and all(stats.has_reached(goal) for stats in self.statistics)

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        self._episodes.append(
            [(one.seed, one.step, one.total_reward, one.length, *one.info) for one in sorted(episodes)]
        )

    def add_metrics(self) -> None:
        """Closes a period of the log. Each of the agent's concerns is shown once."""
        (step, seconds), self._logged = self._logged, (self.step, self.training_seconds)
        shared = {"steps_per_second": (self.step - step) / (self.training_seconds - seconds)}
        shared |= {"environment_steps": self.played_steps} if self._loop.collectors > 1 else {}
        for stats in self.statistics:
            stats.metrics |= shared
            self._events[stats.seed].add(self.step, stats.close_period() | shared)
            for topic, message in self._concerns(stats.metrics).items():
                if topic not in self._warned:
                    self._warned.add(topic)
                    warn(message)

    def progress(self) -> Progress:
        seeds = {stats.seed: dict(stats.metrics) for stats in self.statistics}
        return Progress(self.step, self._run.config.train.steps, self.wall_seconds, seeds)

    def add_evaluation(
        self, stats: SeedStatistics, actor: Any, returns: Returns, variants: Mapping[str, Returns]
    ) -> None:
        def row(own: Returns) -> tuple[float, ...]:
            return stats.seed, self.step, round(self.wall_seconds, 3), float(own.mean()), float(own.std()), len(own)

        means = {name: float(own.mean()) for name, own in variants.items()}
        share = self._run.config.agent.cvar
        cvar = mean_of_worst(returns, share) if share < 1 else None
        stats.note_evaluation(Evaluation(self.step, float(returns.mean())), named(actor), means, cvar)
        self._evals.append([row(returns)])
        if variants:
            self._variants.append([(*row(own), name) for name, own in variants.items()])
        self._events[stats.seed].add(self.step, stats.evaluation_metrics())

    def histories(self) -> list[History]:
        """One for each seed, with the episodes of earlier processes too."""
        table = self._episodes.numbers(len(EPISODE_COLUMNS))
        return [
            History(self._run.config, own, self.step, table[table[:, 0] == own.seed, 1:]) for own in self.statistics
        ]

    def add_verdicts(self, verdicts: dict[int, Verdict]) -> None:
        """To the summary of the last save."""
        self.verdicts = verdicts
        self._saved = self._summary(self._saved["status"])
        self._write_summary(self._saved)

    def add_pictures(self, seed: int, moments: Iterable[Mapping[str, np.ndarray]]) -> None:
        """Each episode has its own tag, under which the step is the episode's own."""
        for time_step, pictures in enumerate(moments):
            self._events[seed].add_pictures(
                time_step, {f"{name}/step-{self.step}": own for name, own in pictures.items()}
            )

    def save(self, status: str) -> None:
        """The checkpoint comes first: the rest can be written again from it."""
        self._save_checkpoint()
        self._saved = self._summary(status)
        run = self._run
        for stats, actor in zip(self.statistics, self._loop.actors(), strict=True):
            last = SavedPolicy(run.config, run.spaces, named(actor), self.step)
            save_policy(self._folder, stats.seed, "last", run.preset, last)
            if stats.best is not None:
                best = last._replace(arrays=stats.best_actor, step=stats.best.step)
                save_policy(self._folder, stats.seed, "best", run.preset, best)
        self._write_summary(self._saved)

    def mark(self, status: str) -> None:
        """Changes the summary's status, and saves nothing else."""
        with contextlib.suppress(RunError):  # a full disk must not hide why the run ended
            self._write_summary(self._saved | {"status": status})

    def close(self) -> None:
        for table in self._tables:
            with contextlib.suppress(OSError):  # a full disk has been reported already
                table.close()

    def _concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        missing = {
            f"info/{key}": f"No episode has had info[{key!r}] so far. Check log.info_keys."
            for key in self._run.config.log.info_keys
            if metrics["episodes"] >= RETURN_WINDOW and f"info/{key}" not in metrics
        }
        return self._loop.player.agent.concerns(metrics) | missing

    def _write_summary(self, summary: Mapping[str, Any]) -> None:
        self._folder.write_text(self._folder.summary, json.dumps(summary, indent=2) + "\n")

    def _rewind_tables(self, extents: Mapping[str, Any]) -> None:
        """A checkpoint may come before or after the evaluation at its own step. Each seed's statistics know which."""
        evaluated = {stats.seed: stats.last.step for stats in self.statistics if stats.last}
        for table in self._tables:
            saved = Extent(**extents.get(table.path.name, {}))
            if table is self._episodes:
                table.rewind(saved, lambda _, step: step <= self.step)
            else:
                table.rewind(saved, lambda seed, step: step <= evaluated.get(seed, -1))

    def _save_checkpoint(self) -> None:
        arrays: dict[str, Any] = {}
        for stats, snapshot in zip(self.statistics, self._loop.snapshot(), strict=True):
            arrays |= under(f"seed-{stats.seed}", dict(snapshot) | under("ledger", stats.snapshot()))
        header = {
            "step": self.step,
            "reached_goal": self.has_reached_goal,
            "wall_seconds": self.wall_seconds,
            "training_seconds": self.training_seconds,
            "tables": {table.path.name: table.sync()._asdict() for table in self._tables},
            "settings": shaping_settings(self._run.config),
            "spaces": dataclasses.asdict(self._run.spaces),
            **self._provenance(),
        }
        save_checkpoint(self._folder, self.step, Archive(arrays, header))

    def _provenance(self) -> dict[str, Any]:
        """An edit counts once steps have been taken both before and after it."""
        code, is_edited = self._run.code, self._earlier.get("code_edited", False)
        if 0 < self._first_step == self.step:
            code = self._earlier.get("code", code)
        elif self._first_step:
            is_edited = is_edited or bool(edited_code(self._earlier, code))
        return {"code": code} | ({"code_edited": True} if is_edited else {})

    def _summary(self, status: str) -> dict[str, Any]:
        returns, libraries = self.eval_returns, LIBRARIES + GAME_LIBRARIES[self._run.family]
        return {
            "format": FORMAT,
            "preset": self._run.preset,
            "env": self._run.config.env.id,
            **({"factory": self._run.factory} if self._run.factory else {}),
            "status": status,
            "steps": self.step,
            "environment_steps": self.played_steps,
            "wall_seconds": self.wall_seconds,
            "training_seconds": self.training_seconds,
            "seeds": [
                {
                    "seed": stats.seed,
                    "eval_return": returns.get(stats.seed),
                    "best_eval_return": stats.best and stats.best.mean_return,
                    "best_step": stats.best and stats.best.step,
                    "variants": stats.variants if stats.seed in returns else {},
                    "verdict": self.verdicts[stats.seed].to_json() if stats.seed in self.verdicts else None,
                    **({"estimate": self.estimates[stats.seed].to_json()} if stats.seed in self.estimates else {}),
                }
                for stats in self.statistics
            ],
            **self._provenance(),
            "versions": {"python": platform.python_version()} | {name: _version(name) for name in libraries},
        }


@functools.cache
def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
