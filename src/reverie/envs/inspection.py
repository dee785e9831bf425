"""Plays an environment at random, and finds what would hurt learning."""

import hashlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float

from reverie.envs.hosted.checked import EnvFault
from reverie.envs.hosted.pool import EnvInstance
from reverie.envs.source import EnvSource
from reverie.errors import InputError
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

SECONDS = 20.0  # of random play, at most
REPLAYED_STEPS = 200
REPLAY_SECONDS = 2.0
KEPT_NUMBERS = 2 * 10**7  # of the observations' vectors, to look for wild ones
WILD = 1000.0  # times as far out as nearly all the others
SLOW_SECONDS = 1e-3  # from here on a step costs more than learning from it
NAMED = 5


@dataclass
class Sample:
    """What random play has shown."""

    rewards: list[float] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)  # of the episodes that ended
    lengths: list[int] = field(default_factory=list)
    terminations: int = 0
    vectors: list[Float[np.ndarray, " numbers"]] = field(default_factory=list)
    has_changed: Bool[np.ndarray, " inputs"] | bool = False  # in the order of `_input_names`
    step_seconds: float = 0.0
    reset_seconds: list[float] = field(default_factory=list)
    opening: list[bytes] = field(default_factory=list)  # a digest of each of the first steps


@dataclass(frozen=True)
class Inspection:
    sample: Sample
    findings: list[str]


def inspect_env(source: EnvSource, steps: int) -> Inspection:
    """It has one instance open at a time, since a simulator may allow no second."""
    spaces, [instance] = source.spaces, source.instances(1)
    sample = _play(instance, spaces, steps, SECONDS)
    if members := source.batch_size:  # each call served them all
        sample.step_seconds /= members
        sample.reset_seconds = [seconds / members for seconds in sample.reset_seconds]
    again = _play(instance, spaces, len(sample.opening), REPLAY_SECONDS).opening
    source.close()
    anew = _play(source.instances(1)[0], spaces, len(sample.opening), REPLAY_SECONDS).opening
    findings = [
        *_of_repeats(sample.opening, again, anew),
        *_of_inputs(sample, spaces),
        *_of_rewards(sample),
        *_of_endings(sample, source.max_steps),
        *(() if source.native else _of_cost(sample, is_batch=bool(members))),
    ]
    return Inspection(sample, findings)


def _play(instance: EnvInstance, spaces: Spaces, steps: int, seconds: float) -> Sample:
    sample, random, deadline = Sample(), np.random.default_rng(0), time.perf_counter() + seconds
    first: Observation | None = None

    def note(frame: Observation, *results: object) -> None:
        nonlocal first
        first = first or frame
        sample.has_changed |= _differences(first, frame)
        if frame.vector is not None and len(sample.vectors) * len(frame.vector) < KEPT_NUMBERS:
            sample.vectors.append(frame.vector)
        if results and len(sample.opening) < REPLAYED_STEPS:
            sample.opening.append(_digest(before, frame, results))

    age, episode_rewards, has_ended = 0, 0.0, True
    try:
        while len(sample.rewards) < steps and (not sample.rewards or time.perf_counter() < deadline):
            if has_ended:
                age, episode_rewards, began = 0, 0.0, time.perf_counter()
                before = instance.reset(len(sample.returns))
                sample.reset_seconds.append(time.perf_counter() - began)
                note(before)
            action, age, began = spaces.actions.pick(before.mask, random), age + 1, time.perf_counter()
            instance.send(action)
            outcome = instance.receive()
            sample.step_seconds += time.perf_counter() - began
            sample.rewards.append(outcome.reward)
            note(outcome.frame, outcome.reward, outcome.terminated, outcome.truncated)
            before, episode_rewards = outcome.frame, episode_rewards + outcome.reward
            if has_ended := outcome.terminated or outcome.truncated:
                sample.returns.append(episode_rewards)
                sample.lengths.append(age)
                sample.terminations += outcome.terminated
    except EnvFault as fault:
        place = f"at step {age} of random episode {len(sample.returns) + 1}"
        raise InputError(str(fault.at(place))) from fault.__cause__
    return sample


def _digest(before: Observation, after: Observation, results: Sequence[object]) -> bytes:
    digest = hashlib.blake2b(repr(results).encode(), digest_size=8)
    for frame in (before, after):
        for array in (frame.vector, frame.codes, frame.mask, *frame.images):
            digest.update(b"" if array is None else array.tobytes())
    return digest.digest()


def _differences(first: Observation, frame: Observation) -> Bool[np.ndarray, " inputs"]:
    flat = [old != new for old, new in ((first.vector, frame.vector), (first.codes, frame.codes)) if old is not None]
    images = [not np.array_equal(old, new) for old, new in zip(first.images, frame.images, strict=True)]
    return np.concatenate([*flat, np.array(images, bool)])


def _input_names(spaces: Spaces) -> Iterator[str]:
    """Each number, then each category, then each image as a whole."""
    for role in ("vector", "codes"):
        for part in (part for part in spaces.parts if part.role == role):
            places = np.ndindex(part.shape) if math.prod(part.shape) > 1 else [()]
            yield from (part.name + (str(list(place)) if place else "") for place in places)
    yield from (part.name for part in spaces.images)


def _of_repeats(opening: list[bytes], again: list[bytes], anew: list[bytes]) -> Iterator[str]:
    def first_difference(replayed: list[bytes]) -> int | None:
        return next(
            (step for step, (old, new) in enumerate(zip(opening, replayed, strict=False), 1) if old != new), None
        )

    if step := first_difference(anew):
        yield (
            f"It does not repeat under a seed: with the same seeds and actions, a new instance differs at step {step}. "
            "Runs will not repeat or resume exactly. Call super().reset(seed=seed), and draw from self.np_random."
        )
    elif step := first_difference(again):
        yield (
            "It carries state from one episode to the next: given the same seeds and actions again, the same "
            f"instance differs at step {step}. A resume starts that state anew, and evaluation has its own. "
            "Set it in reset(), from the seed."
        )


def _of_inputs(sample: Sample, spaces: Spaces) -> Iterator[str]:
    is_fixed, start = ~np.asarray(sample.has_changed), spaces.vector_size
    for part in (part for part in spaces.parts if part.role == "codes"):
        cells, start = is_fixed[start : start + len(part.sizes)], start + len(part.sizes)
        if len(part.shape) > 1:  # on a board, as in an image, it is usual for some cells to stay as they are
            cells &= cells.all()
    is_mask = [name.startswith(tuple(part.name for part in spaces.mask_parts)) for name in _input_names(spaces)]
    if is_fixed.all():
        yield (
            "The observation never changes, so the agent can learn only one best action. "
            "Unless that is the task, return the present state from reset() and step()."
        )
    elif (is_fixed := is_fixed & ~np.array(is_mask)).any():
        yield (
            f"{is_fixed.sum():,} of {len(is_fixed):,} inputs never changed: {_listed(spaces, is_fixed)}. "
            "If they should, see that step() updates them."
        )
    if sample.vectors:
        vectors = np.array(sample.vectors)
        extremes = np.array([_wild_value(column) for column in vectors.T])
        if (is_wild := ~np.isnan(extremes)).any():
            yield (
                f"Wild values, such as {extremes[is_wild][0]:.6g}, in {_listed(spaces, is_wild)}. The agent sees them "
                "compressed, but if they are frequent they hide the others. Give a missing reading as 0, beside a flag."
            )


def _of_rewards(sample: Sample) -> Iterator[str]:
    rewards = np.array(sample.rewards)
    # One reward for every step still teaches where the actions decide when an episode ends.
    if (rewards == rewards[0]).all() and (rewards[0] == 0 or len(set(sample.lengths)) < 2):
        yield (
            f"The reward never changes: it is {rewards[0]:.6g} at every step, so nothing is learned until exploration "
            "finds another. Reward progress, start some episodes nearer the goal, or try the preset bootstrapped."
        )
    if not np.isnan(extreme := _wild_value(rewards)):
        yield (
            f"A wild reward of {extreme:.6g}, over {WILD:,.0f} times the usual size. From its third time it counts in "
            "full, and drowns the others. Make it no larger than the task needs."
        )


def _of_endings(sample: Sample, max_steps: int | None) -> Iterator[str]:
    if not sample.returns and max_steps is None:
        yield (
            f"No episode ended in {len(sample.rewards):,} steps, and there is no step limit. If they are endless, "
            "training sees only one start and logs no return. Set --env.max_steps."
        )


def _of_cost(sample: Sample, is_batch: bool) -> Iterator[str]:
    if (seconds := seconds_per_step(sample)) > SLOW_SECONDS:
        means = "an AsyncVectorEnv" if is_batch else "--env.subprocess true --env.num_envs N"
        yield (
            f"Steps are slow: 100,000 take {100_000 * seconds / 60:,.0f} minutes. Run parallel environments with "
            f"{means}, or try the preset der, which learns more from each step."
        )


def seconds_per_step(sample: Sample) -> float:
    """With its share of the resets. The first is left out, as it may start a simulator."""
    return (sample.step_seconds + sum(sample.reset_seconds[1:])) / len(sample.rewards)


def _wild_value(values: Float[np.ndarray, " samples"]) -> float:
    """The farthest from the median, if that is far beyond the bulk of the others that differ from it; else NaN."""
    distances = np.abs(values - np.median(values))
    usual = np.quantile(distances, 0.9, method="lower") or abs(np.median(values))
    if not usual and distances.any():  # mostly zeros
        usual = np.quantile(distances[distances > 0], 0.5, method="lower")
    return float(values[distances.argmax()]) if distances.max() > WILD * usual else math.nan


def _listed(spaces: Spaces, is_listed: Bool[np.ndarray, " inputs"]) -> str:
    names = itertools.islice(itertools.compress(_input_names(spaces), is_listed), NAMED)
    return ", ".join(names) + (f" and {is_listed.sum() - NAMED:,} more" if is_listed.sum() > NAMED else "")
