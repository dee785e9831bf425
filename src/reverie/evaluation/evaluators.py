"""Plays evaluation episodes. A seed meets the same episodes each time, and never those that it trains on."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.acting.player import Player
from reverie.agents.protocol import Mode
from reverie.compiler.options import jit
from reverie.envs.hosted.checked import EnvFault, StepResult
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.native.pool import NativePool
from reverie.envs.source import EnvSource
from reverie.envs.tasks.minatar import MinAtar
from reverie.envs.vector.generators import OwnGenerators
from reverie.errors import warn
from reverie.evaluation.baselines import Baseline, random_play
from reverie.loops.keys import Purpose, key_for
from reverie.settings.config import RunConfig
from reverie.spaces.actions import Code
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

# Where nothing limits an episode, it is played to its end. One that outlasts LONGEST_EPISODE is taken to have none,
# and from then on evaluation counts the first ENDLESS_LIMIT steps of each.
LONGEST_EPISODE = 200_000
ENDLESS_LIMIT = 10_000
CHEAP_INSTANCES = 50  # of an environment that is known to be small

Returns = Float[np.ndarray, " episodes"]


class Episodes(NamedTuple):
    returns: Returns
    steps: int = 0  # what they cost, with those of episodes that were given up
    are_alike: bool = False  # in their first observation, their actions and their return


class Evaluator(Protocol):
    """Episodes are numbered, and each number has its own start. With a `budget` of steps, fewer may be played."""

    def __call__(self, actor: Any, seed: int) -> Episodes: ...
    def more(self, actor: Any, seed: int, numbers: range, budget: float) -> Episodes: ...
    def at_random(self, seed: int, numbers: range, budget: float) -> Episodes: ...


class Evaluators(NamedTuple):
    periodic: Evaluator
    final: Evaluator
    variants: Mapping[str, Evaluator]


class Abandoned(Exception):
    """The run is stopping, and will evaluate again when it resumes."""


def mean_of_worst(returns: Returns, share: float) -> float:
    return float(np.average(np.sort(returns), weights=np.clip(share * len(returns) - np.arange(len(returns)), 0, 1)))


def step_limit(config: RunConfig, source: EnvSource) -> int:
    return config.eval.max_steps or source.max_steps or ENDLESS_LIMIT


def longest_episode(limit: int, is_limited: bool, native: NativePool | None) -> int:
    # A MinAtar game that lasts so long has a player who idles in safety, and following it would take minutes.
    return limit if is_limited or (native and isinstance(native.env, MinAtar)) else LONGEST_EPISODE


def warn_of_cut(limit: int, longest: int) -> None:
    warn(
        f"An evaluation episode had not ended in {longest:,} steps, so each is now cut after {limit:,} steps. "
        "Set env.max_steps or eval.max_steps."
    )


@dataclasses.dataclass
class Round:
    """Episodes that are played side by side."""

    seeds: list[int]  # one for each instance
    frames: list[Observation]
    choose: Callable[[list[int], Any, int], tuple[list[Code], Any]]  # from who plays, the memory and the age
    budget: float
    steps: int = 0
    traces: dict[int, int] = dataclasses.field(default_factory=dict)  # a hash of each one's start and actions

    def begin(self, index: int, frame: Observation) -> None:
        self.frames[index] = frame
        self.traces[index] = hash(tuple(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(frame)))

    def note(self, index: int, action: Code) -> None:
        self.traces[index] = hash((self.traces[index], tuple(action) if isinstance(action, list) else action))


class HostedEvaluator:
    """Evaluates in Gymnasium's own environment."""

    def __init__(
        self,
        config: RunConfig,
        player: Player,
        source: EnvSource,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.episodes, self.limit, self._must_stop = config.eval.episodes, step_limit(config, source), must_stop
        self._warns_of_cuts = not (config.eval.max_steps or source.max_steps)
        self._longest = longest_episode(self.limit, not self._warns_of_cuts, source.native)
        self._width = self._open(config, source)
        is_parallel = config.env.subprocess or config.env.asynchronous or source.batch_size or source.family == "atari"
        self._parallel = min(config.env.num_envs, self._width) if is_parallel else 1
        self._random = random_play(player.spaces.actions)
        self._settings, rebuild = player.split()
        self._blank = player.spaces.blank()
        actor_structure = jax.tree.structure(player.actor_shapes())
        self._first_memory, memory_structure = jax.tree.flatten(player.start(self._width))

        def act(settings: Any, actor: Any, memory: Any, frames: Observation, seed_and_tick: Array) -> Any:
            key = key_for(seed_and_tick[0], Purpose.EVALUATION, seed_and_tick[1])
            actor, memory = (
                jax.tree.unflatten(actor_structure, actor),
                jax.tree.unflatten(memory_structure, memory),
            )
            decision, memory = rebuild(settings).act(actor, memory, frames, key, jnp.int32(0), Mode.EVALUATE)
            return decision.action, jax.tree.leaves(memory)

        self._act = jit(act)

    def __call__(self, actor: Any, seed: int) -> Episodes:
        return self.more(actor, seed, range(self.episodes), math.inf)

    def more(self, actor: Any, seed: int, numbers: range, budget: float) -> Episodes:
        leaves = jax.device_put(jax.tree.leaves(actor))

        def start(first: int, seeds: list[int], frames: list[Observation]) -> Callable[..., Any]:
            def choose(playing: list[int], memory: Any, age: int) -> tuple[list[Code], Any]:
                tick = np.array([seed, (first * self.limit + age) % 2**32], np.uint32)
                chosen, memory = self._act(self._settings, leaves, memory, batch_frames(frames), tick)
                return np.asarray(chosen).tolist(), memory

            return choose

        return self._rounds(start, seed, numbers, budget)

    def at_random(self, seed: int, numbers: range, budget: float) -> Episodes:
        return self.baseline(self._random, seed, numbers, budget)

    def baseline(self, baseline: Baseline, seed: int, numbers: range, budget: float = math.inf) -> Episodes:
        def start(first: int, seeds: list[int], frames: list[Observation]) -> Callable[..., Any]:
            choices = [baseline(own) for own in seeds]

            def choose(playing: list[int], memory: Any, age: int) -> tuple[list[Code | None], Any]:
                actions: list[Code | None] = [None] * self._width
                for index in playing:
                    actions[index] = choices[index](frames[index], self._given(index))
                return actions, memory

            return choose

        return self._rounds(start, seed, numbers, budget)

    def _rounds(self, start: Callable[..., Any], seed: int, numbers: range, budget: float) -> Episodes:
        """A round that overruns the budget is dropped whole: the episodes that ended in it are the short ones."""
        width = self._width if budget == math.inf else self._parallel
        early, late = np.zeros((2, len(numbers)))  # the rewards up to the limit, and after it
        done, steps, is_cut, traces = 0, 0, False, set[int]()
        while done < len(numbers):
            first, count = numbers.start + done, min(width, len(numbers) - done)
            seeds = [episode_seed("evaluate", seed, first + index) for index in range(self._width)]
            frames = [self._blank] * self._width
            this = Round(seeds, frames, start(first, seeds, frames), budget - steps)
            playing, memory = self._play(this, range(count), self._first_memory, range(self.limit), early[done:])
            for group in self._in_turns(playing):
                ages = range(self.limit, self._longest)
                is_cut = is_cut or (
                    bool(self._play(this, group, memory, ages, late[done:])[0]) and this.steps <= this.budget
                )
            steps += this.steps
            if steps > budget:
                break
            done, traces = done + count, traces | set(this.traces.values())
        if is_cut and self._warns_of_cuts:
            self._warns_of_cuts = False
            warn_of_cut(self.limit, self._longest)
            self._longest = self.limit
        returns = (early if is_cut else early + late)[:done]
        return Episodes(returns, steps, len(traces) == 1 and not np.ptp(returns))

    def _play(
        self, this: Round, indices: Iterable[int], memory: Any, ages: range, returns: Returns
    ) -> tuple[list[int], Any]:
        """Plays some instances through `ages`, adding to their `returns`. Gives those that go on, and the memory."""
        playing, step = list(indices), 0
        try:
            if not ages.start:
                self._reset(playing, this.seeds, this.frames)
                for index in playing:
                    this.begin(index, this.frames[index])
            for age in ages:
                if not playing or this.steps > this.budget:
                    break
                if self._must_stop():
                    raise Abandoned
                (actions, memory), step = this.choose(playing, memory, age), age + 1
                this.steps += max(len(playing), self._parallel)  # parallel environments wait for the last
                for index, result in self._step(playing, actions, this.frames).items():
                    returns[index] += result.reward
                    this.note(index, actions[index])
                    if result.terminated or result.truncated:
                        playing.remove(index)
        except EnvFault as fault:
            raise fault.at(f"at step {step} of an evaluation episode") from fault.__cause__
        finally:
            restore_generators()
        return playing, memory

    def _given(self, index: int) -> tuple[Any, Any]:
        """An instance in a subprocess keeps it there."""
        return getattr(self._instances[index], "given", (None, None))

    def _open(self, config: RunConfig, source: EnvSource) -> int:
        """Makes the environments, and says how many episodes they play at a time."""
        is_cheap = source.is_light and not config.env.subprocess
        self._instances = source.instances(min(self.episodes, CHEAP_INSTANCES if is_cheap else config.env.num_envs))
        return len(self._instances)

    def _in_turns(self, playing: list[int]) -> list[list[int]]:
        """Long episodes go on one by one, because the first that is endless settles it."""
        return [[index] for index in playing]

    def _reset(self, playing: list[int], seeds: list[int], frames: list[Observation]) -> None:
        for index in playing:
            frames[index] = self._instances[index].reset(seeds[index])

    def _step(self, playing: list[int], actions: list[Code], frames: list[Observation]) -> dict[int, StepResult]:
        for index in playing:
            self._instances[index].send(actions[index])
        results = {index: self._instances[index].receive() for index in playing}
        for index, result in results.items():
            frames[index] = result.frame
        return results


class VectorEvaluator(HostedEvaluator):
    """After each reset, it counts each member's first episode. The first episodes to end would be the short ones."""

    def _open(self, config: RunConfig, source: EnvSource) -> int:
        self._batch = source.batch()
        return self._batch.count

    def _in_turns(self, playing: list[int]) -> list[list[int]]:
        return [playing]

    def _given(self, index: int) -> tuple[Any, Any]:
        return self._batch.checks[index].given

    def _reset(self, playing: list[int], seeds: list[int], frames: list[Observation]) -> None:
        self._generators = OwnGenerators(seeds[0])
        with self._generators:
            self._batch.reset(seeds)
        frames[:] = self._batch.frames

    def _step(self, playing: list[int], actions: list[Code], frames: list[Observation]) -> dict[int, StepResult]:
        with self._generators:
            # A member whose episode is over still needs an action, and a baseline gives it none.
            batch = self._batch
            results = batch.step(
                [batch.allowed(index, None) if own is None else own for index, own in enumerate(actions)]
            )
        frames[:] = self._batch.frames
        return {index: result for index in playing if (result := results[index])}
