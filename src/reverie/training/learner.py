"""Learning inside the user's own loop, with an ordinary run folder."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import jax
from gymnasium import Space

from reverie.acting.player import build_player
from reverie.acting.policy import Policy
from reverie.compiler import runtime
from reverie.compiler.devices import find_device
from reverie.errors import InputError, RunError
from reverie.loops.learning import MetricSums
from reverie.loops.live import LiveLoop
from reverie.loops.memory import check_memory, naming_sizes
from reverie.settings.config import RunConfig
from reverie.settings.objects import with_code_again
from reverie.settings.policy_file import SavedPolicy
from reverie.settings.provenance import code_digests
from reverie.settings.stored import read_config, write_config
from reverie.settings.without_env import config_for_spaces
from reverie.spaces.observations import Spaces
from reverie.storage.archive import Archive
from reverie.storage.arrays import named
from reverie.storage.checkpoints import load_checkpoint
from reverie.storage.folder import RunFolder
from reverie.training.arguments import PathLike, default_folder, user_layers
from reverie.training.edits import naming_edits, refuse_fixed_edits, warn_of_edited_code
from reverie.training.first_weights import first_actors
from reverie.training.progress import Progress
from reverie.training.records import Records, RunDescription, seed_arrays, spaces_of
from reverie.training.shelter import sheltered
from reverie.training.verdict import judged_by_training


class Learner:
    """An agent that your own program calls: `act`, then `observe` the result, in each stream.

    A stream is one sequence of episodes. Streams advance in any order, and from any thread. `steps` sets the
    schedules, and learning goes on past it. With `masks`, each `act` takes an `action_mask`.
    """

    def __init__(
        self,
        preset: str,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        out: PathLike | None = None,
        steps: int | None = None,
        streams: int | None = None,
        masks: bool = False,
        seed: int | None = None,
        config: PathLike | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        began = time.monotonic()
        if out is not None:
            _require_unused(RunFolder(out))
        runtime.configure()
        layers = user_layers(config, overrides, {"train.steps": steps, "train.seed": seed, "env.streams": streams})
        plan = config_for_spaces(preset, layers, observation_space, action_space, masks)
        with jax.default_device(find_device(plan.config.train.device)), naming_sizes(plan.config):
            self._loop = _loop_for(plan.config, plan.spaces)
            actors = first_actors(plan.config, plan.first_policy, self._loop.player)
            self._loop.start(actors and actors[0])
        folder = RunFolder.fresh(default_folder(plan.preset, "live")) if out is None else RunFolder(out)
        with contextlib.ExitStack() as scope:
            scope.enter_context(folder.locked())
            _require_unused(folder)
            self._begin(scope, folder, plan.preset, None, began)

    @classmethod
    def open(cls, run: PathLike, *, code: Mapping[str, Any] | None = None) -> Self:
        """Goes on from where it was closed or, after a crash, from its last checkpoint. `code` is as in `resume`."""
        began, folder, self = time.monotonic(), RunFolder(run), cls.__new__(cls)
        if read_config(folder)[1].env.streams is None:
            raise InputError(
                f"{folder.path} was trained on an environment. Continue it with reverie.resume, or start a new "
                'Learner from its policy, with overrides={"train.init_from": folder}.'
            )
        runtime.configure()
        with contextlib.ExitStack() as scope:
            scope.enter_context(folder.locked())
            preset, config = read_config(folder)
            config, checkpoint = with_code_again(config, code), load_checkpoint(folder)
            if checkpoint is None:
                raise InputError(f"{folder.path} stopped before its first step. Delete it, and make a new Learner.")
            header, snapshot = checkpoint.header, seed_arrays(checkpoint, config.train.seed)
            refuse_fixed_edits(folder, config, header, int(snapshot.get("stored", 0)))
            warn_of_edited_code(header, code_digests(config))
            summary = folder.read_summary()
            is_latest = summary.get("steps") == header["step"] and summary.get("status") not in ("running", "failed")
            with jax.default_device(find_device(config.train.device)), naming_sizes(config):
                self._loop = _loop_for(config, spaces_of(checkpoint))
                with naming_edits(folder, config, header):
                    self._loop.restore(snapshot, header["step"], is_latest)
            self._begin(scope, folder, preset, checkpoint, began)
        return self

    def act(self, observation: Any, action_mask: Any = None, stream: int = 0) -> Any:
        """The action to take, in the action space's own form. It explores, as in training."""
        return self._loop.act(observation, action_mask, stream)

    def observe(
        self,
        next_observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool = False,
        stream: int = 0,
        *,
        action_mask: Any = None,
    ) -> None:
        """The result of the stream's last action. `action_mask` is that of `next_observation`."""
        loop = self._loop
        loop.observe(next_observation, reward, terminated, truncated, action_mask, stream)
        if loop.has_block or self._failure or self._is_log_due() or self._is_save_due():
            self._while_open(self._catch_up)

    def reset(self, stream: int = 0) -> None:
        """Gives up the stream's open episode, and any action whose result will never come."""
        self._loop.reset(stream)

    def save(self) -> None:
        """Writes a checkpoint and the policy now."""
        self._loop.require_open()
        self._while_open(lambda: self._save("running"))

    def policy(self) -> Policy:
        """The greedy policy as it is now. It does not change as learning goes on."""
        with self._lock:
            [actor] = self._loop.actors()
        return Policy(SavedPolicy(self._loop.config, self._loop.player.spaces, named(actor), self._loop.steps))

    def close(self) -> None:
        """Saves, and frees the folder."""
        self._close(is_interrupted=False)

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def progress(self) -> Progress:
        """The steps observed, and the metrics as they were last logged."""
        logged = self._progress
        return Progress(self._loop.steps, logged.total_steps, self._records.wall_seconds, logged.seeds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._close(is_interrupted=error is not None)

    def _begin(
        self, scope: contextlib.ExitStack, folder: RunFolder, preset: str, checkpoint: Archive | None, began: float
    ) -> None:
        """Takes over `scope`, which holds the folder's lock."""
        config = self._loop.config
        description = RunDescription(preset, config, self._loop.player.spaces, code_digests(config))
        self._folder, self._records = folder, Records(folder, description, self._loop, checkpoint, began)
        self._lock = threading.Lock()  # for learning and writing; acting never takes it
        self._failure: RunError | None = None
        self._recorded_at = self._saved_at = time.monotonic()
        self._logged_step, self._progress = self._records.step, self._records.progress()
        write_config(folder, preset, config)
        self._records.open()
        scope.callback(self._records.close)
        # Also on reopening: from here on, the checkpoint that was closed with may be out of date.
        self._save("running")
        scope.callback(atexit.unregister, atexit.register(self.close))
        self._scope: contextlib.ExitStack | None = scope.pop_all()

    def _while_open(self, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._lock:
                if self._scope is not None:
                    work()

        sheltered(locked)

    def _catch_up(self) -> None:
        if self._failure is None:
            self._loop.learn()
        if self._failure or self._loop.has_failed or self._is_log_due():
            self._record(for_snapshot=False)
        if self._is_save_due():
            self._save("running")

    def _is_log_due(self) -> bool:
        every = self._loop.config.log.every
        return self._loop.steps // every > self._logged_step // every

    def _is_save_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._loop.config.checkpoint.seconds

    def _record(self, for_snapshot: bool, is_last: bool = False) -> None:
        records, rollout, now = self._records, self._loop.rollout(for_snapshot), time.monotonic()
        self._require_finite(rollout.sums)
        episodes = records.statistics[0].enter(rollout, records.step)
        records.step, records.training_seconds = rollout.step, records.training_seconds + now - self._recorded_at
        self._recorded_at = now
        records.add_episodes(episodes)
        if rollout.step > self._logged_step and (is_last or self._is_log_due()):
            self._logged_step = rollout.step
            records.add_metrics()
            self._progress = records.progress()

    def _require_finite(self, sums: MetricSums) -> None:
        """After a failure, acting goes on with the last sound weights, and nothing more is learned or saved."""
        if self._failure is None:
            try:
                return sums.require_finite(self._loop.config.train.seed)
            except RunError as error:
                self._failure = error
                self._records.mark("failed")
        self._loop.forget_ready()
        raise RunError(str(self._failure))

    def _save(self, status: str) -> None:
        self._saved_at = time.monotonic()  # so that a full disk is tried again later, and not at every step
        self._record(for_snapshot=True, is_last=status != "running")
        self._records.save(status)
        if status != "running":  # afterwards, so that nothing delays the checkpoint of a program that is ending
            self._records.add_verdicts(
                {own.statistics.seed: judged_by_training(own) for own in self._records.histories()}
            )
        self._saved_at = time.monotonic()

    def _close(self, is_interrupted: bool) -> None:
        if self._loop.is_forked:  # the folder is the parent's
            return
        with self._lock:
            scope, self._scope = self._scope, None
            if scope is None:
                return
            with scope:
                self._loop.close()
                if self._failure is None:
                    has_finished = self._loop.steps >= self._loop.config.train.steps
                    self._save("interrupted" if is_interrupted else "finished" if has_finished else "stopped")


def _loop_for(config: RunConfig, spaces: Spaces) -> LiveLoop:
    player = build_player(config, spaces)
    check_memory(config, player.agent, find_device(config.train.device))
    return LiveLoop(config, player)


def _require_unused(folder: RunFolder) -> None:
    if folder.config.exists():
        raise InputError(
            f"{folder.path} already holds a run. Go on with reverie.Learner.open(folder), or choose another `out`."
        )
    folder.require_unused()
