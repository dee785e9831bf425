"""A vector environment's first member as a single environment, for the trial, `check` and videos."""

import inspect
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from reverie.envs.hosted.checked import ENV_ERRORS, StepResult, close_env
from reverie.envs.hosted.masks import NAMES
from reverie.envs.vector.batch import Batch
from reverie.envs.vector.generators import OwnGenerators
from reverie.envs.vector.members import Member, Members
from reverie.envs.vector.traits import holds_single_envs, method_for_all
from reverie.spaces.actions import Code
from reverie.spaces.data import Observation


class FirstMember:
    """The others get the same seed and, where they allow it, the same action."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.spaces, self.env = batch, batch.spaces, batch.views[0]
        self.given: tuple[Any, Any] = (None, None)
        self._generators = OwnGenerators(0)
        self._action: Code | None = None

    def reset(self, seed: int) -> Observation:
        self._generators = OwnGenerators(seed)
        with self._generators:
            self.batch.reset([seed] * self.batch.count)
        self.given = self.batch.checks[0].given
        return self.batch.frames[0]

    def send(self, action: Code) -> None:
        self._action = action

    def receive(self) -> StepResult:
        batch = self.batch
        with self._generators:
            result = batch.step([batch.allowed(index, self._action) for index in range(batch.count)])[0]
        assert result is not None, "a reset follows each end"
        self.given = batch.checks[0].given
        return result

    def close(self) -> None:
        self.batch.close()


class Specimen(gymnasium.Wrapper[Any, Any, Any, Any]):
    """What the trial looks at. It wraps a real member where there is one, whose classes and methods say much."""

    def __init__(self, vector: VectorEnv, mask_name: str) -> None:
        self.members, inner = Members([vector]), vector.unwrapped
        self._view, self._mask_names = Member(self.members, 0), (*NAMES, mask_name)
        # An AsyncVectorEnv's members are out of reach, and it makes such a spare one itself.
        self._spare = inner.env_fns[0]() if isinstance(inner, AsyncVectorEnv) else None
        super().__init__(inner.envs[0] if isinstance(inner, SyncVectorEnv) else self._spare or self._view)
        self.observation_space, self.action_space = self._view.observation_space, self._view.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start = self.members.reset([seed or 0] * self.members.count)[0]
        self.observation_space, self.action_space = self._view.observation_space, self._view.action_space
        for name in filter(self._offers, self._mask_names):
            setattr(self, name, lambda: None)  # that it exists is all that is asked here
        return start

    def close(self) -> None:
        close_env(self._spare)
        self.members.close()

    def _offers(self, name: str) -> bool:
        """Whether the batch as a whole has such a method. A real member speaks for itself."""
        vector = self.members.envs[0]
        if (method := method_for_all(vector, name)) is None:
            return False
        if inspect.ismethod(method) or holds_single_envs(vector):
            return inspect.ismethod(method)
        try:
            return method() is not None
        except ENV_ERRORS:  # its `call` does not know the name
            return False
