"""Drives one run: advance, log, evaluate, save."""

import contextlib
import itertools
import time
from collections.abc import Sequence

import numpy as np

from reverie.errors import Interrupted, ReverieError, RunError, describe
from reverie.evaluation.estimates import Estimator
from reverie.evaluation.evaluators import Abandoned, Episodes, Evaluators
from reverie.evaluation.recording import VideoRecorder
from reverie.loops.loop import Loop, Rollout, StreamRollout
from reverie.settings.config import RunConfig
from reverie.training.display import Display
from reverie.training.pacing import Pace
from reverie.training.progress import Callback, Ending
from reverie.training.records import Records
from reverie.training.signals import Signals
from reverie.training.verdict import Verdict, judged_by_play, judged_by_training


class Trainer:
    """Logging, evaluating and stopping happen at fixed steps, so that they too repeat exactly."""

    def __init__(
        self,
        config: RunConfig,
        loop: Loop,
        records: Records,
        evaluators: Evaluators | None,
        recorder: VideoRecorder | None,
        estimator: Estimator | None,
        signals: Signals,
        callbacks: Sequence[Callback],
        display: Display,
    ) -> None:
        self._config, self._loop, self._records, self._evaluators = config, loop, records, evaluators
        self._signals, self._callbacks, self._display = signals, callbacks, display
        self._recorder, self._estimator = recorder, estimator
        self._pace, self._saved_at = Pace(), time.monotonic()
        self._is_sound = True  # False while the loop and the records are between two states that could be saved
        self._callback_error: BaseException | None = None

    def run(self) -> Ending:
        self._signals.before_exit = self._interrupt
        try:
            self._records.mark("running")
            status = self._train()
            self._judge(self._evaluate(final=True))
            self._save(status)
        except BaseException as error:
            if error is self._callback_error:
                self._end("failed" if isinstance(error, Exception) else "interrupted")
                raise
            if isinstance(error, Abandoned | KeyboardInterrupt):
                message = self._interrupt()
                self._signals.before_exit = lambda: message
                raise Interrupted(message) from None
            self._end("failed")
            if isinstance(error, ReverieError | Warning):
                raise
            raise RunError(
                f"The run failed after step {self._records.step:,} ({describe(error)}). "
                f"Its checkpoint of step {self._records.saved_step:,} is sound. Set REVERIE_TRACEBACK=1 to see where."
            ) from error
        self._show()
        return status

    def _interrupt(self) -> str:
        step = self._records.step
        if self._is_sound:
            self._save("interrupted")
            return f"Interrupted at step {step:,}, and saved."
        with self._signals.saving:
            self._records.mark("interrupted")
        return (
            f"Interrupted after step {step:,}, in a call that had not returned. "
            f"The last checkpoint is of step {self._records.saved_step:,}."
        )

    def _end(self, status: str) -> None:
        """Training itself may be sound, as when an evaluation fails. Then it is saved."""
        if self._is_sound:
            with contextlib.suppress(Exception):  # the first error is the one to report
                return self._save(status)
        self._records.mark(status)

    def _save(self, status: str) -> None:
        with self._signals.saving:
            self._is_sound = False  # so that a save which fails or is interrupted is not tried again
            try:
                self._records.save(status)
            except BaseException as error:
                self._records.mark("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
                raise
            self._is_sound, self._saved_at = True, time.monotonic()

    def _train(self) -> Ending:
        config, records = self._config, self._records
        while records.step < config.train.steps:
            if self._is_at(config.log.every) and records.has_reached_goal:
                return "solved"
            if self._is_at(config.eval.period):
                self._evaluate(final=False)
            if self._signals.received:
                raise Abandoned
            self._record_video_if_due()
            if time.monotonic() - self._saved_at >= config.checkpoint.seconds:
                self._save("running")
            self._advance()
            if self._is_at(config.log.every) or records.step == config.train.steps:
                records.add_metrics()
                if self._call_back() and records.step < config.train.steps:
                    return "stopped"
            self._show()
        self._record_video_if_due()
        return "finished"

    def _advance(self) -> None:
        config, records, step = self._config, self._records, self._records.step
        pauses = [config.train.steps, self._next(config.log.every), self._next(config.eval.period)]
        pauses += [self._next(config.log.images_every)] if config.log.images_every else []
        first_update = config.whole_cycles(config.warmup) - config.cycle
        if step < first_update:
            pauses.append(first_update)
        elif step == first_update:
            self._pace = Pace()  # cycles are about to cost far more
        cycles = min((min(pauses) - step) // config.cycle, self._pace.cycles, self._loop.max_cycles)
        began, self._is_sound = time.perf_counter(), False
        rollouts = self._loop.advance(step, cycles)
        self._check_finite(rollouts)
        pairs = zip(records.statistics, rollouts, strict=True)
        records.add_episodes([episode for stats, rollout in pairs for episode in stats.enter(rollout, step)])
        seconds = time.perf_counter() - began
        self._pace.note(cycles, seconds)
        records.step += cycles * config.cycle
        records.training_seconds += seconds
        self._is_sound = True

    def _next(self, period: int) -> int:
        """The end of the cycle that holds the next multiple of `period`."""
        return self._config.whole_cycles((self._records.step // period + 1) * period)

    def _is_at(self, period: int) -> bool:
        step = self._records.step
        return step > 0 and step % period < self._config.cycle

    def _check_finite(self, rollouts: Sequence[Rollout | StreamRollout]) -> None:
        for seed, rollout in zip(self._config.seeds, rollouts, strict=True):
            if not np.isfinite(rollout.rewards).all():
                step = self._records.step + int(np.argmin(np.isfinite(rollout.rewards))) + 1
                raise RunError(
                    f"step(), at step {step} of the run, returned a reward that is NaN or infinite, or else an "
                    "observation outside its categories or not finite, or a mask that allows nothing. "
                    "--env.native false says which."
                )
            rollout.sums.require_finite(seed)

    def _evaluate(self, final: bool) -> dict[int, Episodes]:
        """Returns what was played: nothing for a seed that was evaluated at this step before."""
        if self._evaluators is None:
            return {}
        records, done, evaluators, played = self._records, self._records.eval_returns, self._evaluators, {}
        for stats, actor in zip(records.statistics, self._loop.actors(), strict=True):
            if stats.seed not in done:
                played[stats.seed] = (evaluators.final if final else evaluators.periodic)(actor, stats.seed)
                variants = {}
                for name, play in evaluators.variants.items():
                    if self._signals.received:
                        raise Abandoned
                    variants[name] = play(actor, stats.seed).returns
                self._is_sound = False
                records.add_evaluation(stats, actor, played[stats.seed].returns, variants)
                self._is_sound = True
        return played

    def _judge(self, played: dict[int, Episodes]) -> None:
        records, evaluators, verdicts = self._records, self._evaluators, dict[int, Verdict]()
        for history, actor in zip(records.histories(), self._loop.actors(), strict=True):
            seed = history.statistics.seed
            if self._signals.received:
                raise Abandoned
            if self._estimator is not None:
                records.estimates[seed] = self._estimator(actor)
            if evaluators is None:
                verdicts |= {} if self._estimator else {seed: judged_by_training(history)}
                continue
            # The periodic one is the faster, once it has been compiled.
            evaluator = evaluators.periodic if records.step > self._config.eval.period else evaluators.final
            own = played[seed] if evaluator is evaluators.final and seed in played else evaluator(actor, seed)
            verdicts[seed] = judged_by_play(history, evaluator, actor, own)
        records.verdicts = verdicts

    def _record_video_if_due(self) -> None:
        period = self._config.log.images_every
        if self._recorder is None or period is None or not (self._records.step == 0 or self._is_at(period)):
            return
        for seed, actor in zip(self._config.seeds, self._loop.actors(), strict=True):
            moments = self._recorder.pictures(actor, seed)
            self._records.add_pictures(seed, itertools.takewhile(lambda _: not self._signals.received, moments))

    def _call_back(self) -> bool:
        try:
            answers = [callback(self._records.progress()) for callback in self._callbacks]
        except BaseException as error:
            self._callback_error = error
            raise
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def _show(self) -> None:
        if not self._display.is_silent:
            self._display.update(self._records.progress())
