"""Calls vector environments, and splits what they return into each member's part."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from reverie.envs.hosted.checked import ENV_ERRORS, EnvFault, close_env, failure
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.vector import traits
from reverie.spaces.actions import Actions, Code, as_array

Info = Mapping[str, Any]
Start = tuple[Any, Info]  # as a single environment's `reset` returns
Step = tuple[Any, Any, Any, Any, Info]


@contextlib.contextmanager
def shielded_from_terminal() -> Iterator[None]:
    """Processes that start meanwhile never get Ctrl-C, which would end them before the run has saved."""
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Members:
    """Those of `envs` in turn. There are several where an agent has several groups of collectors."""

    def __init__(self, envs: Sequence[VectorEnv]) -> None:
        self.envs, self._size = envs, int(envs[0].num_envs)
        self.count = self._size * len(envs)
        self.declared_mode = traits.declared_mode(envs[0])
        self.mode = self.declared_mode or AutoresetMode.NEXT_STEP
        self.are_seeded_apart = traits.seeds_members(envs[0])
        self.restarts_alone = self.are_seeded_apart or self.mode is AutoresetMode.DISABLED
        self._parts = [slice(first, first + self._size) for first in range(0, self.count, self._size)]
        self._answers: dict[str, list[Any]] = {}

    def are_staggered(self, max_steps: int | None) -> bool:
        """Whether a member may have to wait for its next episode."""
        return not self.restarts_alone and (self.mode is AutoresetMode.NEXT_STEP or max_steps is not None)

    def reset(self, seeds: Sequence[int]) -> list[Start]:
        starts = []
        for env, part in zip(self.envs, self._parts, strict=True):
            starts += self._reset(env, seed=list(seeds[part]) if self.are_seeded_apart else seeds[part][0])
        return starts

    def restart(self, seeds: Mapping[int, int | None]) -> dict[int, Start]:
        """Resets the members that `seeds` names. It gives what it learns of the others too."""
        starts: dict[int, Start] = {}
        for env, part in zip(self.envs, self._parts, strict=True):
            indices = range(self.count)[part]
            if (mask := np.array([index in seeds for index in indices])).any():
                seed = [seeds.get(index) for index in indices] if self.are_seeded_apart else None
                starts.update(zip(indices, self._reset(env, seed=seed, options={"reset_mask": mask}), strict=True))
        return starts

    def step(self, codes: Sequence[Code], actions: Actions) -> list[Step]:
        steps: list[Step] = []
        for env, part in zip(self.envs, self._parts, strict=True):
            result = self._call("step()", env.step, actions.decode(np.array(codes[part], np.int64)))
            if not (isinstance(result, tuple | list) and len(result) == 5):
                raise EnvFault(
                    "step() did not return 5 values. Return (observations, rewards, terminations, truncations, "
                    "infos), as Gymnasium asks."
                )
            observations = self._observations(result[0], env.single_observation_space, "step()")
            columns = map(self._numbers, result[1:4], ("rewards", "terminations", "truncations"))
            steps += zip(observations, *columns, self._infos(result[4], "step()"), strict=True)
        return steps

    def answer(self, name: str, index: int) -> Any:
        """A member's result of the method `name`. All are asked at once."""
        if name not in self._answers:
            answers = [traits.method_for_all(env, name)() for env in self.envs]
            if any(len(own) != self._size for own in answers):
                raise ValueError(f"it must give a result for each of the {self._size} members")
            self._answers[name] = [one for own in answers for one in own]
        return self._answers[name][index]

    def close(self) -> None:
        restore_generators()
        for env in self.envs:
            close_env(env)

    def _observations(self, batch: Any, space: gymnasium.Space[Any], call: str) -> Sequence[Any]:
        """What is missing or of the wrong kind is left for the checks of a single environment to name."""
        if isinstance(space, gymnasium.spaces.Dict) and isinstance(batch, Mapping):
            entries = {key: self._observations(batch[key], own, call) for key, own in space.items() if key in batch}
            return [{key: rows[index] for key, rows in entries.items()} for index in range(self._size)]
        if isinstance(space, gymnasium.spaces.Tuple) and isinstance(batch, tuple):
            parts = [self._observations(entry, own, call) for entry, own in zip(batch, space, strict=False)]
            return list(zip(*parts, strict=True))
        rows = batch if isinstance(batch, tuple | list) else np.asarray(batch)
        if (isinstance(rows, np.ndarray) and not rows.ndim) or len(rows) != self._size:
            raise self._miscounted(call, "observations", rows)
        return rows  # type: ignore[return-value]

    def _reset(self, env: VectorEnv, **arguments: Any) -> list[Start]:
        result = self._call("reset()", env.reset, **arguments)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | list)):
            raise EnvFault("reset() returned no info dict. Return (observations, infos), as Gymnasium asks.")
        observations = self._observations(result[0], env.single_observation_space, "reset()")
        return list(zip(observations, self._infos(result[1], "reset()"), strict=True))

    def _call(self, call: str, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self._answers = {}
        try:
            return method(*arguments, **keywords)
        except ENV_ERRORS as error:
            raise EnvFault(f"{call} {failure(error)}") from error

    def _numbers(self, batch: Any, name: str) -> list[Any]:
        array = as_array(batch)
        if array.size != self._size or array.dtype.kind not in "biuf":
            raise self._miscounted("step()", name, array)
        return array.ravel().tolist()  # type: ignore[no-any-return]

    def _infos(self, batch: Any, call: str) -> list[Any]:
        """`_key` flags the members that gave `key`. A value without a row for each member is everyone's."""
        if isinstance(batch, list) and len(batch) == self._size:  # from DictInfoToList
            return batch
        infos: list[dict[str, Any]] = [{} for _ in range(self._size)]
        for key, value in batch.items() if isinstance(batch, Mapping) else ():
            if isinstance(key, str) and key.startswith("_") and key[1:] in batch:
                continue
            flags = batch.get(f"_{key}")
            for index, row in enumerate(self._rows(key, value, call)):
                if flags is None or flags[index]:
                    infos[index][key] = row
        return infos

    def _rows(self, key: str, value: Any, call: str) -> Sequence[Any]:
        if key == "final_obs" and value is not None:
            return self._observations(value, self.envs[0].single_observation_space, call)
        if isinstance(value, Mapping):
            return self._infos(value, call)
        rows = np.asarray(value) if getattr(value, "ndim", 0) else value
        has_rows = isinstance(rows, tuple | list) or (isinstance(rows, np.ndarray) and rows.ndim > 0)
        return list(rows) if has_rows and len(rows) == self._size else [value] * self._size

    def _miscounted(self, call: str, name: str, given: Any) -> EnvFault:
        return EnvFault(
            f"{call} returned {' '.join(repr(given).split()):.60} as its {name}, but num_envs is {self._size}. "
            "Give one for each member."
        )


class Member(gymnasium.Env[Any, Any]):
    """Hands a member's part of a result to the checks of a single environment."""

    result: Any = None

    def __init__(self, members: Members, index: int, mask_method: str = "") -> None:
        self._env = env = members.envs[index // members.envs[0].num_envs]
        self._index, self.metadata, inner = index % env.num_envs, env.metadata, env.unwrapped
        # The batch's action space is a copy, and would not show that a member has changed its own.
        is_in_reach = isinstance(inner, SyncVectorEnv) and env.single_action_space is inner.single_action_space
        self._real = inner.envs[self._index] if is_in_reach else None  # type: ignore[attr-defined]
        if mask_method:
            setattr(self, mask_method, lambda: members.answer(mask_method, index))

    @property
    def observation_space(self) -> gymnasium.Space[Any]:  # type: ignore[override]
        return self._env.single_observation_space

    @property
    def action_space(self) -> gymnasium.Space[Any]:  # type: ignore[override]
        return self._env.single_action_space if self._real is None else self._real.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.result

    def step(self, action: Any) -> Any:
        return self.result

    def render(self) -> Any:
        pictures = self._env.render()
        return None if pictures is None else pictures[self._index]
