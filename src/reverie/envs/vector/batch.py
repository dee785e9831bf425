"""A vector environment as episodes that follow one another in each member, whatever its autoreset mode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from jaxtyping import Bool

from reverie.envs.hosted.checked import CheckedEnv, EnvFault, StepResult
from reverie.envs.vector.members import Info, Member, Members, Start, Step
from reverie.envs.vector.traits import DECLARE_MODE, holds_single_envs
from reverie.spaces.actions import Code, Mismatch, allows
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

LOST_MASK = (
    "in SAME_STEP mode the member is reset before {}() can give the mask of its last observation, from which values "
    "bootstrap. Use another autoreset mode, or give the mask in info."
)


class Batch:
    """A member whose episode ends starts the next at once, if it has started it by itself or can be reset alone.

    Otherwise it goes on with the others. In NEXT_STEP mode its next step is then the reset, and has no result.
    An episode that `max_steps` has truncated plays on to its own end.
    """

    def __init__(self, members: Members, spaces: Spaces, max_steps: int | None, info_keys: tuple[str, ...]) -> None:
        self.members, self.spaces, self.count = members, spaces, members.count
        actions = spaces.actions
        self._mask_from, self._mask_name = actions.masked and actions.mask_from[0], str(actions.mask_from[-1])
        method = self._mask_name if self._mask_from == "method" else ""
        self.views = [Member(members, index, method) for index in range(self.count)]
        self.checks = [CheckedEnv(view, spaces, max_steps, info_keys) for view in self.views]
        self.frames: list[Observation] = [spaces.blank()] * self.count  # what each member is to act on
        self.awaits_reset = [False] * self.count
        self.at_fault: int | None = None  # the member that the latest call was reading, if any

    def reset(self, seeds: Sequence[int]) -> None:
        self.at_fault = None
        for index, start in enumerate(self.members.reset(seeds)):
            self._begin(index, start)

    def restart(self, seeds: Mapping[int, int | None]) -> None:
        """Resets some members alone."""
        self.at_fault = None
        is_trusted = holds_single_envs(self.members.envs[0])
        for index, start in self.members.restart(seeds).items():
            if index in seeds:
                self._begin(index, start)
            elif not (is_trusted or self.awaits_reset[index] or self._still_shows(index, start[0])):
                raise EnvFault(
                    'reset() changed a member that options["reset_mask"] leaves out. In DISABLED mode, reset only '
                    "the members that it flags, and return the present observations of the others."
                )

    def step(
        self,
        actions: Sequence[Code],
        note: Callable[[int, StepResult], int | None] = lambda index, result: None,
    ) -> list[StepResult | None]:
        """`note` sees each result first. Where that ends an episode, it may give the seed of the member's next."""
        self.at_fault = None
        steps = self.members.step(actions, self.spaces.actions)
        results: list[StepResult | None] = [None] * self.count
        groups = [list(range(self.count))]
        if self._mask_from == "method" and self.members.are_seeded_apart:
            # All members are asked for their masks at once, and one that has terminated may have none.
            groups = [[index for index in groups[0] if bool(steps[index][2]) == flag] for flag in (True, False)]
        for group in groups:
            due: dict[int, int | None] = {}
            for index in group:
                self.at_fault = index
                if self.awaits_reset[index]:
                    self._check_is_reset(steps[index])
                    self._begin(index, (steps[index][0], steps[index][4]))
                    continue
                result = results[index] = self._read(index, actions[index], steps[index])
                self.frames[index], seed = result.frame, note(index, result)
                if result.terminated or result.truncated:
                    self._end(index, steps[index], seed, due)
            if due:
                self.restart(due)
        return results

    def allowed(self, index: int, action: Code | None) -> Code:
        """`action`, or another where there is none or the member's mask forbids it."""
        mask = self.frames[index].mask
        return action if action is not None and allows(mask, action) else self.spaces.actions.pick(mask)

    def close(self) -> None:
        self.members.close()

    def _end(self, index: int, step: Step, seed: int | None, due: dict[int, int | None]) -> None:
        observation, _, terminated, truncated, info = step
        has_ended_itself = bool(terminated or truncated)
        wants_seed = seed is not None and self.members.are_seeded_apart
        if has_ended_itself and self.members.mode is AutoresetMode.SAME_STEP and not wants_seed:
            self._begin(index, (observation, info))
        elif self.members.restarts_alone:
            due[index] = seed
        else:
            self.awaits_reset[index] = has_ended_itself

    def _begin(self, index: int, start: Start) -> None:
        self.at_fault, self.views[index].result, self.awaits_reset[index] = index, start, False
        self.frames[index] = self.checks[index].reset(0)

    def _read(self, index: int, action: Code, step: Step) -> StepResult:
        _, reward, terminated, truncated, info = step
        if terminated or truncated:
            if self.members.mode is AutoresetMode.SAME_STEP:
                step = info.get("final_obs"), reward, terminated, truncated, info.get("final_info", {})
                if not terminated:
                    self._check_is_final(info)
            elif info.get("final_obs") is not None and self.members.declared_mode is None:
                raise EnvFault(f"step() gave a final_obs, so its mode is not NEXT_STEP. {DECLARE_MODE}.")
        self.views[index].result = step
        self.checks[index].send(action)
        return self.checks[index].receive()

    def _check_is_final(self, info: Info) -> None:
        """Whether a truncated episode's last observation and mask have outlasted the reset."""
        if self._mask_from == "method":
            raise EnvFault(f"step() truncated an episode, and {LOST_MASK.format(self._mask_name)}")
        for key in ("final_obs", "final_info")[: 1 + (self._mask_from == "info")]:
            if info.get(key) is None:
                raise EnvFault(
                    f"step() truncated an episode in SAME_STEP mode, and gave no info[{key!r}]. "
                    "Values bootstrap from the last observation and its mask, so give it."
                )

    def _check_is_reset(self, step: Step) -> None:
        if self.members.declared_mode is None and any(step[1:4]):
            raise EnvFault(
                f"step() gave a reward or an end just after an episode's end, so its mode is not NEXT_STEP. "
                f"{DECLARE_MODE}."
            )

    def _still_shows(self, index: int, observation: object) -> bool:
        before = self.frames[index]
        try:
            now = self.spaces.encode(observation, before.mask, before.age)
        except Mismatch:
            return False
        return all(map(np.array_equal, _arrays(now), _arrays(before)))


def same_rows(first: Observation, second: Observation) -> Bool[np.ndarray, " envs"]:
    pairs = zip(_arrays(first), _arrays(second), strict=True)
    return np.all([(old == new).reshape(len(old), -1).all(axis=1) for old, new in pairs], axis=0)  # type: ignore[no-any-return]


def _arrays(frame: Observation) -> list[Any]:
    return [own for own in (frame.vector, frame.codes, frame.mask, frame.age, *frame.images) if own is not None]
