"""One process's work on a run: builds the parts, starts or restores them, and hands them to the trainer."""

import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

from reverie.acting.player import build_player
from reverie.compiler import backend, runtime
from reverie.compiler.devices import find_device
from reverie.envs.source import EnvSource
from reverie.errors import InputError, Interrupted, ReverieError, describe, warn
from reverie.evaluation.choosing import hosted_evaluator
from reverie.evaluation.estimates import Estimator
from reverie.evaluation.evaluators import Evaluator, Evaluators, step_limit
from reverie.evaluation.native import NativeEvaluator
from reverie.evaluation.recording import VideoRecorder, require_video
from reverie.evaluation.variants import open_variant
from reverie.loops.asynchronous import AsynchronousLoop
from reverie.loops.compiled import CompiledLoop
from reverie.loops.hosted import HostedLoop
from reverie.loops.logged import LoggedLoop
from reverie.loops.loop import Loop
from reverie.loops.memory import check_memory, naming_sizes
from reverie.loops.queued import QueuedLoop
from reverie.loops.staggered import StaggeredLoop
from reverie.settings.config import RunConfig
from reverie.settings.factories import hold
from reverie.settings.for_log import LogPlan, save_episodes
from reverie.settings.plan import Plan
from reverie.settings.provenance import code_digests
from reverie.settings.stored import write_config
from reverie.storage.archive import Archive
from reverie.storage.folder import RunFolder
from reverie.training.display import Display
from reverie.training.edits import naming_edits
from reverie.training.progress import Callback
from reverie.training.records import Records, RunDescription, seed_arrays
from reverie.training.run import Run
from reverie.training.signals import Signals
from reverie.training.trainer import Trainer
from reverie.wording import on_command_line

MOST_VIDEO_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Observers:
    """Who follows the run, and since when by the monotonic clock."""

    began: float
    callbacks: Sequence[Callback]
    display: Display


class Session:
    """Building it checks everything that can be checked before the folder is touched."""

    @runtime.collector_paused()
    def __init__(self, plan: Plan | LogPlan, config: RunConfig, observers: Observers) -> None:
        self.plan, self.config, self.observers, self.signals, source = plan, config, observers, Signals(), plan.source
        self.player = build_player(config, plan.spaces)
        self.code = code_digests(config)  # now, as it was imported: it may be edited while the run goes on
        try:
            self.loop = self._loop()
        except ReverieError:
            raise
        except Exception as error:
            raise InputError(
                f"Could not trace the agent ({describe(error)}). Check agent.kind and net.torso."
            ) from error
        self.evaluators = self._evaluators(source) if source and config.eval.episodes else None
        self.estimator = Estimator(config, self.player, plan.episodes) if isinstance(plan, LogPlan) else None
        self.recorder: VideoRecorder | None = None
        if source and config.log.images_every:
            require_video("log.images_every")
            self.recorder = VideoRecorder(
                self.player, source.rendered(), min(step_limit(config, source), MOST_VIDEO_STEPS)
            )

    def _loop(self) -> Loop:
        config, plan = self.config, self.plan
        if isinstance(plan, LogPlan):
            return LoggedLoop(config, self.player, plan.episodes.log)
        check_memory(config, self.player.agent, find_device(config.train.device))
        if config.env.asynchronous:
            return AsynchronousLoop(config, self.player, plan.source)
        if not config.env.native:
            return (StaggeredLoop if plan.source.is_staggered else HostedLoop)(config, self.player, plan.source)
        if plan.source.native is None:
            raise InputError("This run was trained on a native environment, and this one is not. Use the same one.")
        return (QueuedLoop if backend.is_for_card() else CompiledLoop)(config, self.player, plan.source.native)

    def run(self, folder: RunFolder, checkpoint: Archive | None, actors: Sequence[Any] | None) -> Run:
        config, callbacks, display = self.config, self.observers.callbacks, self.observers.display
        try:
            with contextlib.ExitStack() as scope:
                if checkpoint is None:
                    scope.enter_context(self.signals)
                    records = self._begin(folder, actors)
                else:
                    # Signals act at once here: replaying episodes can take long, and nothing is unsaved yet.
                    records = self._restore(folder, checkpoint)
                    checkpoint.arrays.clear()  # type: ignore[attr-defined]  # the loop has its own now
                    scope.enter_context(self.signals)
                scope.callback(self._close_if_signalled)
                scope.callback(records.close)
                status = Trainer(
                    config,
                    self.loop,
                    records,
                    self.evaluators,
                    self.recorder,
                    self.estimator,
                    self.signals,
                    callbacks,
                    display,
                ).run()
                return Run(
                    folder.path,
                    records.step,
                    records.wall_seconds,
                    records.eval_returns,
                    status,
                    records.verdicts,
                    records.estimates,
                )
        except Interrupted as interruption:
            raise Interrupted(f"{interruption} Continue with: {self._how_to_resume(folder)}") from None

    def _how_to_resume(self, folder: RunFolder) -> str:
        is_on_ray = bool(self.plan.source and self.plan.source.cluster)
        if on_command_line():
            return f"reverie resume {shlex.quote(str(folder.path))}{' --ray ADDRESS' * is_on_ray}"
        return f"reverie.resume({str(folder.path)!r}{', ray=ADDRESS' * is_on_ray})"

    def _description(self) -> RunDescription:
        plan, source = self.plan, self.plan.source
        origin = (source.family, hold(source.resolved)) if source else ("", None)
        return RunDescription(plan.preset, self.config, plan.spaces, self.code, *origin)

    def _close_if_signalled(self) -> None:
        """While signals are still watched, because an environment that hangs in a step may hang here too."""
        if self.signals.received and self.plan.source:
            with contextlib.suppress(Exception, KeyboardInterrupt):
                self.plan.source.close()

    def _evaluators(self, source: EnvSource) -> Evaluators:
        config = self.config

        def hosted(own: EnvSource) -> Evaluator:
            return hosted_evaluator(config, self.player, own, lambda: self.signals.received)

        def fastest(own: EnvSource) -> Evaluator:
            if config.env.native and own.native:
                return NativeEvaluator(config, self.player, own.native, step_limit(config, own))
            return hosted(own)

        periodic, variants = fastest(source), {name: open_variant(config, source, name) for name in config.variants}
        final = hosted(source) if source.has_jax_version and config.env.native else periodic
        return Evaluators(periodic, final, {name: fastest(own) for name, own in variants.items()})

    @runtime.collector_paused()
    def _begin(self, folder: RunFolder, actors: Sequence[Any] | None) -> Records:
        is_new = not folder.config.exists()
        try:
            # Before compiling, so that a run killed meanwhile can be resumed. The config makes it a run, so it is last.
            if is_new and isinstance(self.plan, LogPlan):
                save_episodes(folder, self.plan.episodes, self.plan.spaces)
            write_config(folder, self.plan.preset, self.config)
            with naming_sizes(self.config):
                self.loop.start(actors)
        except (Exception, SystemExit) as error:
            if is_new:
                folder.config.unlink(missing_ok=True)  # so that the same command can be tried again
                folder.log.unlink(missing_ok=True)
            if isinstance(error, ReverieError):
                raise
            raise InputError(
                f"Could not compile the run ({describe(error)}). Check that your own environment, torso or agent "
                "is pure JAX, with shapes that never change."
            ) from error
        records = Records(folder, self._description(), self.loop, None, self.observers.began)
        records.open()
        with self.signals.saving:
            records.save("running")
        return records

    def _restore(self, folder: RunFolder, checkpoint: Archive) -> Records:
        plan, config = self.plan, self.config
        records = Records(folder, self._description(), self.loop, checkpoint, self.observers.began)
        snapshots = [seed_arrays(checkpoint, seed) for seed in config.seeds]
        with naming_edits(folder, config, checkpoint.header), naming_sizes(config):
            losses = self.loop.restore(snapshots, checkpoint.header["step"])
        write_config(folder, plan.preset, config)
        records.open()
        for stats, lost in zip(records.statistics, losses, strict=True):
            stats.drop_open(lost)
        if count := sum(int(lost.sum()) for lost in losses):
            cause = "The environment does not repeat itself under a seed, or an episode was too long to replay"
            if plan.source and plan.source.is_staggered:
                cause = "The vector environment cannot reset one member alone, as replaying an episode needs"
            warn(
                f"{cause}, so {count} open episode(s) were truncated. "
                "Training goes on, but not with the same bits as a run that never stopped."
            )
        return records
