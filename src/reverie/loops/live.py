"""The live loop: the user's own program calls the agent, from any thread.

`act` and `observe` hold one lock, briefly. Waiting for updates and saving happen outside it, so answers go on.
"""

import operator
import os
import threading
from typing import Any

import numpy as np

from reverie.acting.player import Player
from reverie.envs.hosted.checked import StepResult
from reverie.errors import InputError, warn
from reverie.loops import calls
from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.loop import StreamRollout
from reverie.loops.stream_learner import StreamLearner
from reverie.loops.streams import Streams
from reverie.settings.config import RunConfig
from reverie.spaces.actions import NOTHING, Mismatch
from reverie.spaces.given import read_reward
from reverie.spaces.observations import OutsideCategories
from reverie.storage.arrays import Arrays


class LiveLoop:
    """Any thread may call `act`, `observe` and `reset`. The other methods are for one thread at a time."""

    collectors = 1

    def __init__(self, config: RunConfig, player: Player) -> None:
        if player.agent.collectors > 1:
            raise InputError(
                f"The {config.agent.kind} agent plays environments of its own, and a Learner has none. "
                "Use another preset, such as rainbow."
            )
        self.config, self.player = config, player
        self._programs = HostedPrograms(config, player)
        self.metric_names = self._programs.metric_names
        self._knows_layout = config.env.mask_layout != "auto"
        # Re-entrant, so that a signal handler may close the learner.
        self._lock = threading.RLock()
        self._is_closed, self._process = False, os.getpid()
        self._reopened: set[int] = set()  # streams with an episode from before, and no call since
        self._at_rollout = Streams({}, []), 0
        self._warned: set[str] = set()

    def start(self, actor: Any | None) -> None:
        self._programs.compile(with_starter=True)
        self._own = StreamLearner.start(self.config, self._programs, self.config.train.seed, actor)
        self._streams = self._own.streams

    def restore(self, snapshot: Arrays, step: int, is_latest: bool) -> None:
        """Unless the snapshot `is_latest`, an action that waited in it may have had its result since."""
        self._programs.compile(with_starter=False)
        self._own = StreamLearner.restore(self.config, self._programs, self.config.train.seed, snapshot, step)
        self._streams, self._reopened = self._own.streams, set(self._own.streams.open)
        if not is_latest:
            self._streams.open = {number: own._replace(acted=None) for number, own in self._streams.open.items()}

    @property
    def steps(self) -> int:
        return self._own.steps

    def act(self, observation: Any, mask: Any, stream: Any) -> Any:
        number, spaces = self._number(stream), self.player.spaces
        try:
            frame, has_mask = calls.read_frame(spaces, observation, mask, self._knows_layout)
        except Mismatch as error:
            raise _refusal("act", number, f"was given {error}") from None
        with self._lock:
            self.require_open()
            before, goes_on = self._streams.open.get(number), self._streams.continued_by(number, frame)
            if before is not None and before.acted is not None and number not in self._reopened:
                raise _refusal(
                    "act", number, "came before its last action had a result. Call observe(), or reset() to give it up"
                )
            if not has_mask:
                if goes_on is None or not goes_on.has_mask:
                    raise _refusal("act", number, 'was given no action_mask. Give one, or "all"')
                frame = frame._replace(mask=goes_on.frame.mask)
            if frame.mask is not None and not spaces.actions.allows_some(frame.mask):
                nothing = NOTHING[spaces.actions.factored]
                raise _refusal("act", number, f"was given an action_mask that {nothing}. Allow an action")
            if goes_on is not None:
                frame = frame._replace(age=goes_on.frame.age)
            elif before is not None and number not in self._reopened:
                self._warn_once(
                    "jump",
                    f"On stream {number}, act() got another observation than observe() last gave, so a new episode "
                    "begins. Pass the same one to go on, and end an episode with terminated, truncated or reset().",
                )
            if goes_on is None and before is not None and not before.has_mask:
                self._warn_of_lost_step(number)
            action = self._own.act(number, frame, goes_on)
            self._reopened.discard(number)
        return spaces.actions.decode(action)

    def observe(self, observation: Any, reward: Any, terminated: Any, truncated: Any, mask: Any, stream: Any) -> None:
        number, actions = self._number(stream), self.player.spaces.actions
        try:
            reward, terminated = read_reward(reward), calls.read_flag(terminated, "terminated")
            truncated = calls.read_flag(truncated, "truncated") and not terminated
            frame, has_mask = self._next_frame(observation, mask, terminated)
        except Mismatch as error:
            raise _refusal("observe", number, f"was given {error}") from None
        with self._lock:
            self.require_open()
            episode = self._streams.open.get(number)
            if episode is None or episode.acted is None:
                raise _refusal("observe", number, "came with no action waiting for its result. Call act() first")
            frame = (episode.frame if frame is None else frame)._replace(age=episode.frame.age + 1)
            if frame.mask is not None and not actions.allows_some(frame.mask):
                if not (terminated or truncated):
                    raise _refusal("observe", number, "was given a mask that allows nothing. End the episode there")
                frame = frame._replace(mask=actions.never_empty(frame.mask))
            if truncated and not has_mask:
                self._warn_of_lost_step(number)
            self._own.observe(number, StepResult(frame, reward, terminated, truncated, ()), has_mask)
            self._reopened.discard(number)

    def reset(self, stream: Any) -> None:
        number = self._number(stream)
        with self._lock:
            self.require_open()
            if number in self._streams.open and not self._streams.open[number].has_mask:
                self._warn_of_lost_step(number)
            self._streams.truncate(number)
            self._reopened.discard(number)

    @property
    def has_block(self) -> bool:
        return self._own.has_block

    @property
    def has_failed(self) -> bool:
        return self._own.learner.has_failed

    def learn(self) -> None:
        self._own.learn()

    def forget_ready(self) -> None:
        self._streams.ready.clear()

    def rollout(self, for_snapshot: bool) -> StreamRollout:
        """What has happened since the last call. A snapshot is of the same moment, whatever other threads do next."""
        sums = self._own.learner.take_sums()
        with self._lock:
            if for_snapshot:
                self._at_rollout = Streams(dict(self._streams.open), list(self._streams.ready)), self._own.decisions
            return self._own.rollout(sums)

    def actors(self) -> list[Any]:
        return [self._own.learner.actor()]

    def snapshot(self) -> list[Arrays]:
        return [self._own.snapshot(*self._at_rollout)]

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def require_open(self) -> None:
        if self.is_forked:  # JAX's threads have stayed with the parent, and a call would wait for ever
            raise InputError("This Learner was made before the process forked. Make it in the process that uses it.")
        if self._is_closed:
            raise InputError("This Learner is closed. Go on with reverie.Learner.open(folder).")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def _next_frame(self, observation: Any, mask: Any, terminated: bool) -> tuple[Any, bool]:
        """None for a terminal observation that cannot be read. No target needs it."""
        if terminated and observation is None:
            return None, True
        try:
            return calls.read_frame(self.player.spaces, observation, mask, self._knows_layout)
        except OutsideCategories:
            if terminated:
                return None, True
            raise

    def _number(self, stream: Any) -> int:
        count = self.config.env.streams or 1
        if isinstance(stream, bool) or not isinstance(stream, int | np.integer) or not 0 <= stream < count:
            raise InputError(
                f"There is no stream {stream!r:.60}. This Learner was made with streams={count}, "
                f"so give a whole number from 0 to {count - 1}."
            )
        return operator.index(stream)

    def _warn_of_lost_step(self, number: int) -> None:
        self._warn_once(
            "mask",
            f"Stream {number} was truncated with no action_mask for its last observation. The value of that state is "
            "unknown, so such a step is not learned from. Pass action_mask to observe() too.",
        )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)


def _refusal(call: str, stream: int, rest: str) -> InputError:
    return InputError(f"On stream {stream}, {call}() {rest}.")
