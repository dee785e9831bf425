"""Writes all that a run leaves in its folder, and reads it back to resume."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from reverie.errors import InputError
from reverie.spaces.observations import Spaces
from reverie.training.archive import Archive
from reverie.training.arrays import Arrays, loaded, named, under, within
from reverie.training.checkpoints import save_checkpoint
from reverie.training.config import RunConfig
from reverie.training.evaluation import Returns
from reverie.training.folder import RunFolder
from reverie.training.formats import FORMAT
from reverie.training.ledger import Episode, Evaluation, Ledger
from reverie.training.logs import Events, Table
from reverie.training.loop import Loop
from reverie.training.plan import Plan
from reverie.training.policy_file import SavedPolicy, is_policy_of, save_policy
from reverie.training.progress import Run

LIBRARIES = ("reverie", "jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy")
GAME_LIBRARIES = {"atari": ("ale-py",), "minatar": ("pgx",), "": ()}


def seed_arrays(checkpoint: Archive, seed: int) -> Arrays:
    return within(f"seed-{seed}", checkpoint.arrays)


def spaces_of(checkpoint: Archive) -> Spaces:
    return Spaces.from_json(checkpoint.header["spaces"])


def edited_code(header: Mapping[str, Any], code: Mapping[str, str]) -> list[str]:
    """The settings whose code is not what it was at the checkpoint."""
    return [key for key, digest in header.get("code", {}).items() if code.get(key, digest) != digest]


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
        returns = {entry["seed"]: entry["eval_return"] for entry in summary["seeds"] if config.eval.episodes}
        return Run(folder.path, summary["steps"], summary["wall_seconds"], returns, summary["status"])
    except (InputError, OSError, ValueError, LookupError, TypeError):
        return None


class Records:
    def __init__(
        self, folder: RunFolder, plan: Plan, loop: Loop, checkpoint: Archive | None, began: float, code: dict[str, str]
    ) -> None:
        self._folder, self._plan, self._loop, config = folder, plan, loop, plan.config
        header = checkpoint.header if checkpoint else {}
        self.step: int = header.get("step", 0)
        self.training_seconds: float = header.get("training_seconds", 0.0)  # inside the loop alone
        self._origin = began - header.get("wall_seconds", 0.0)
        self._first_step, self._code, self._earlier = self.step, code, header
        self.ledgers = [
            Ledger(config, seed, plan.source.spaces.actions.count, loop.metric_names) for seed in config.seeds
        ]
        if checkpoint is not None:
            for ledger in self.ledgers:
                ledger.restore(loaded(within("ledger", seed_arrays(checkpoint, ledger.seed))))
        columns = ("seed", "step", "return", "length", *config.log.info_keys)
        self._episodes = Table(folder.episodes, columns, header.get("episodes_bytes", 0))
        columns = ("seed", "step", "seconds", "mean_return", "std_return", "episodes")
        self._evals = Table(folder.evals, columns, header.get("evals_bytes", 0))
        self._variants = None
        if config.variants and config.eval.episodes:
            self._variants = Table(folder.variants, (*columns, "variant"), header.get("variants_bytes", 0))
        self._events = {seed: Events(folder.tensorboard / f"seed-{seed}", self.step) for seed in config.seeds}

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
            ledger.seed: ledger.last.mean_return
            for ledger in self.ledgers
            if ledger.last and ledger.last.step == self.step
        }

    @property
    def has_reached_goal(self) -> bool:
        goal = self._plan.config.train.stop_at_return
        return goal is not None and all(ledger.has_reached(goal) for ledger in self.ledgers)

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        self._episodes.append((one.seed, one.step, one.total_reward, one.length, *one.info) for one in sorted(episodes))

    def add_metrics(self, shared: Mapping[str, float]) -> None:
        for ledger in self.ledgers:
            ledger.metrics |= shared
            self._events[ledger.seed].add(self.step, ledger.close_period() | dict(shared))

    def add_evaluation(self, ledger: Ledger, actor: Any, returns: Returns, variants: Mapping[str, Returns]) -> None:
        def row(own: Returns) -> tuple[float, ...]:
            return ledger.seed, self.step, round(self.wall_seconds, 3), float(own.mean()), float(own.std()), len(own)

        means = {name: float(own.mean()) for name, own in variants.items()}
        ledger.note_evaluation(Evaluation(self.step, float(returns.mean())), named(actor), means)
        self._evals.append([row(returns)])
        if self._variants is not None:
            self._variants.append((*row(own), name) for name, own in variants.items())
        self._events[ledger.seed].add(self.step, ledger.evaluation_metrics())

    def add_pictures(self, seed: int, moments: Iterable[Mapping[str, np.ndarray]]) -> None:
        """Each episode has its own tag, under which the step is the episode's own."""
        for time_step, pictures in enumerate(moments):
            self._events[seed].add_pictures(
                time_step, {f"{name}/step-{self.step}": own for name, own in pictures.items()}
            )

    def save(self, status: str) -> None:
        """The checkpoint comes first: the rest can be written again from it."""
        self._save_checkpoint()
        plan = self._plan
        for ledger, actor in zip(self.ledgers, self._loop.actors(), strict=True):
            last = SavedPolicy(plan.config, plan.source.spaces, named(actor), self.step)
            save_policy(self._folder, ledger.seed, "last", plan.preset, last)
            if ledger.best is not None:
                best = last._replace(arrays=ledger.best_actor, step=ledger.best.step)
                save_policy(self._folder, ledger.seed, "best", plan.preset, best)
        self._folder.write_text(self._folder.summary, json.dumps(self._summary(status), indent=2) + "\n")

    def close(self) -> None:
        for table in filter(None, (self._episodes, self._evals, self._variants)):
            with contextlib.suppress(OSError):  # a full disk has been reported already
                table.close()

    def _save_checkpoint(self) -> None:
        arrays: dict[str, Any] = {}
        for ledger, snapshot in zip(self.ledgers, self._loop.snapshot(), strict=True):
            arrays |= under(f"seed-{ledger.seed}", dict(snapshot) | under("ledger", ledger.snapshot()))
        header = {
            "step": self.step,
            "reached_goal": self.has_reached_goal,
            "wall_seconds": self.wall_seconds,
            "training_seconds": self.training_seconds,
            "episodes_bytes": self._episodes.sync(),
            "evals_bytes": self._evals.sync(),
            "variants_bytes": self._variants.sync() if self._variants else 0,
            "spaces": dataclasses.asdict(self._plan.source.spaces),
            **self._provenance(),
        }
        save_checkpoint(self._folder, self.step, Archive(arrays, header))

    def _provenance(self) -> dict[str, Any]:
        """An edit counts once steps have been taken both before and after it."""
        code, is_edited = self._code, self._earlier.get("code_edited", False)
        if 0 < self._first_step == self.step:
            code = self._earlier.get("code", code)
        elif self._first_step:
            is_edited = is_edited or bool(edited_code(self._earlier, code))
        return {"code": code} | ({"code_edited": True} if is_edited else {})

    def _summary(self, status: str) -> dict[str, Any]:
        returns, libraries = self.eval_returns, LIBRARIES + GAME_LIBRARIES[self._plan.source.family]
        return {
            "format": FORMAT,
            "preset": self._plan.preset,
            "env": self._plan.config.env.id,
            "status": status,
            "steps": self.step,
            "environment_steps": self.played_steps,
            "wall_seconds": self.wall_seconds,
            "training_seconds": self.training_seconds,
            "seeds": [
                {
                    "seed": ledger.seed,
                    "eval_return": returns.get(ledger.seed),
                    "best_eval_return": ledger.best and ledger.best.mean_return,
                    "best_step": ledger.best and ledger.best.step,
                    "variants": ledger.variants if ledger.seed in returns else {},
                }
                for ledger in self.ledgers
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
