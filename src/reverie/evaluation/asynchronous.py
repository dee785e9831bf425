"""Evaluates on collectors, each at its own pace. The actions are those that stepping together would give."""

import collections
from collections.abc import Iterable
from typing import Any

from reverie.envs.hosted.checked import StepResult
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.source import EnvSource
from reverie.evaluation.evaluators import Abandoned, HostedEvaluator, Returns, Round
from reverie.settings.config import RunConfig

REPLAYS = 2


class AsynchronousEvaluator(HostedEvaluator):
    """An episode whose collector fails is played again. If it keeps failing, a new one takes its place."""

    def _open(self, config: RunConfig, source: EnvSource) -> int:
        self._collectors = source.collectors(min(self.episodes, config.env.num_envs), evaluates=True)
        return self._collectors.count

    def _given(self, index: int) -> tuple[Any, Any]:
        return getattr(self._frames[index], "given", (None, None))

    def _play(
        self, this: Round, indices: Iterable[int], memory: Any, ages: range, returns: Returns
    ) -> tuple[list[int], Any]:
        """Its memory is a dict, with a whole batch's for each episode, of which only that episode's row counts."""
        collectors, busy, going_on = self._collectors, set(indices), []
        self._frames, failures = this.frames, collections.Counter[int]()
        memories = dict(memory) if ages.start else dict.fromkeys(busy, memory)

        def go_on(index: int) -> None:
            age = this.frames[index].age
            if age == ages.stop or this.steps > this.budget:
                going_on.append(index)
                busy.remove(index)
                return
            actions, memories[index] = this.choose([index], memories[index], age)
            this.note(index, actions[index])
            collectors.step(index, actions[index])

        for index in sorted(busy):
            if ages.start:
                go_on(index)
            else:
                collectors.reset(index, this.seeds[index])
        while busy:
            if self._must_stop():
                raise Abandoned
            for index, answer in collectors.answers():
                if isinstance(answer, StepResult):
                    this.frames[index], this.steps = answer.frame, this.steps + 1
                    returns[index] += answer.reward
                    if answer.terminated or answer.truncated:
                        busy.remove(index)
                    else:
                        go_on(index)
                elif answer is not None:
                    this.begin(index, answer)
                    go_on(index)
                elif ages.start:  # it has outlasted the limit, and now counts as one that never ends
                    going_on.append(index)
                    busy.remove(index)
                else:
                    returns[index], memories[index] = 0, memory
                    failures[index] += 1
                    if failures[index] > REPLAYS:
                        this.seeds[index] = episode_seed(this.seeds[index])
                    collectors.reset(index, this.seeds[index])
        return sorted(going_on), memories
