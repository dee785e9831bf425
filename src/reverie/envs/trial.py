"""Tries an environment before any long work, and settles how it is read."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from reverie.envs.config import EnvConfig
from reverie.envs.hosted import masks
from reverie.envs.hosted.checked import CheckedEnv, EnvFault, reset_result
from reverie.envs.vector.batch import LOST_MASK, Batch
from reverie.envs.vector.first import FirstMember, Specimen
from reverie.envs.wrappers import frame_limit
from reverie.errors import InputError
from reverie.spaces.actions import Layout, Mismatch, as_array
from reverie.spaces.declared import leaves
from reverie.spaces.describe import check_is_single_agent, describe_spaces, fits, is_in_doubt
from reverie.spaces.minigrid import is_mission
from reverie.spaces.observations import Path, Spaces, entry_at
from reverie.spaces.structure import structure_settings, with_structure

MORE_CALLS = 32  # at most, where one reset and one step leave the reading in doubt

Env = gymnasium.Env[Any, Any]
Check = Callable[[Spaces], CheckedEnv | FirstMember]


def read_env(env: Env, config: EnvConfig, check: Check, stored: Spaces | None = None) -> Spaces:
    """`check` wraps `env` for a reading. `stored` is how a run read it before, which stands if it still fits."""
    check_is_single_agent(env)
    is_declared = all(getattr(env, name, None) is not None for name in ("observation_space", "action_space"))
    # The spaces count as the first reset leaves them. Format 1 took them from before it.
    did_fit = stored is not None and stored.actions.mask_search == "info" and is_declared and fits(stored, env)
    try:
        observation, info = reset_result(env, seed=0)
    except EnvFault as fault:
        if isinstance(fault.__cause__, InputError):  # such as that it draws no pixels
            raise fault.__cause__ from fault.__cause__.__cause__
        if is_declared:
            # What is wrong with them is more likely the cause.
            describe_spaces(env, config.channels, config.pixels, bins=config.action_bins)
        raise _refusal(fault, 0) from fault.__cause__
    if stored is None or not (did_fit or fits(stored, env)):
        return _read_afresh(env, config, check, observation, info)
    if not masks.mask_fits(stored.actions, env, info, config):
        config = dataclasses.replace(config, **structure_settings(stored))
        return dataclasses.replace(stored, actions=_read_afresh(env, config, check, observation, info).actions)
    masks.warn_if_ignored(stored.actions, env, info, config)
    _Trial(check(stored)).step()
    return stored


def read_vector_env(specimen: Specimen, config: EnvConfig, info_keys: tuple[str, ...], stored: Spaces | None) -> Spaces:
    """By its first member. The others are checked too."""
    members = specimen.members

    def check(spaces: Spaces) -> FirstMember:
        return FirstMember(Batch(members, spaces, config.max_steps, info_keys))

    spaces = read_env(specimen, config, check, stored)
    asks_for_mask = spaces.actions.masked and spaces.actions.mask_from[0] == "method"
    if asks_for_mask and members.mode is AutoresetMode.SAME_STEP and frame_limit(specimen):
        raise InputError(f"The environment has a time limit, and {LOST_MASK.format(spaces.actions.mask_from[-1])}")
    if members.mode is AutoresetMode.DISABLED and not members.are_seeded_apart:
        _Trial(first := check(spaces)).step()
        try:
            first.batch.restart({0: None})
        except EnvFault as fault:
            raise _refusal(fault, 1) from fault.__cause__
    return spaces


def with_action_names(spaces: Spaces, env: Env) -> Spaces:
    """Those of `get_action_meanings`, so that an exported policy can say what its actions are."""
    names: tuple[str, ...] = ()
    with contextlib.suppress(Exception):  # few environments have them, and training needs none
        names = tuple(map(str, env.unwrapped.get_action_meanings()))  # type: ignore[attr-defined]
    names = names if spaces.actions.sizes == (len(names),) else ()
    return dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, names=names))


def _read_afresh(env: Env, config: EnvConfig, check: Check, observation: Any, info: Any) -> Spaces:
    seen: dict[Path, list[np.ndarray]] = {}

    def note(observation: Any) -> None:
        for path, _ in leaves(env.observation_space):
            with contextlib.suppress(Mismatch):  # the checks will say so
                seen.setdefault(path, []).append(as_array(entry_at(observation, path)).copy())

    if isinstance(getattr(env, "observation_space", None), gymnasium.Space):
        note(observation)
    spaces = describe_spaces(env, config.channels, config.pixels, seen, config.action_bins)
    spaces = dataclasses.replace(spaces, actions=masks.with_mask(spaces.actions, env, info, config))
    spaces = with_structure(spaces, config.candidates, config.factored, masks.first_mask(spaces.actions, env, info))
    if spaces.actions.masked and config.frame_skip > 1:
        raise InputError("env.frame_skip would repeat actions that the mask has forbidden. Set it to 1.")
    trial = _Trial(check(spaces))
    if spaces.actions.masked and (layout := _layout(trial, config)):
        spaces = dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, mask_layout=layout))
        trial = _Trial(check(spaces))
    note(trial.observation)
    trial.step()
    note(trial.observation)
    has_mission = any(is_mission(space) for _, space in leaves(env.observation_space))
    for _ in range(MORE_CALLS):
        if config.pixels or not (has_mission or is_in_doubt(spaces, env, seen)):
            break
        if has_mission or trial.has_ended:
            trial.reset()
        else:
            trial.step()
        note(trial.observation)
    final = describe_spaces(env, config.channels, config.pixels, seen, config.action_bins)
    return dataclasses.replace(final, actions=spaces.actions, candidates=spaces.candidates)


def _layout(trial: "_Trial", config: EnvConfig) -> Layout | None:
    """None where the mask's shape leaves no choice. Until it is known, only actions that both allow are sent."""
    actions = trial.instance.spaces.actions
    if len(trial.instance.spaces.mask_parts) > 1 or actions.factored:
        return "dimensions"
    if len(actions.sizes) == 1 or not masks.may_be_ambiguous(actions, trial.given_mask):
        return None
    if (declared := masks.declared_layout(actions, trial.instance.env, trial.given_mask, config)) is not None:
        return declared
    shown = []
    for _ in range(MORE_CALLS):
        allowed = trial.allowed
        if trial.given_mask is not None and not trial.has_ended:
            shown.append(as_array(trial.given_mask).copy())
            allowed = allowed & masks.allowed_by_dimension(actions, shown[-1])
        if trial.has_ended or not allowed.any():
            trial.reset()
        else:
            trial.step(allowed)
    return masks.shown_layout(actions, shown)


class _Trial:
    """Episodes of random allowed actions. The first has begun."""

    def __init__(self, instance: CheckedEnv | FirstMember) -> None:
        self.instance, self._episodes, self._random = instance, 0, np.random.default_rng(0)
        self._is_first_step = True
        self.reset()

    @property
    def observation(self) -> Any:
        return self.instance.given[0]

    @property
    def allowed(self) -> np.ndarray:
        return np.ones(self.instance.spaces.actions.width, bool) if self._mask is None else self._mask  # type: ignore[no-any-return]

    @property
    def given_mask(self) -> Any:
        if not (spaces := self.instance.spaces).mask_is_observed:
            return self.instance.given[1]
        given = as_array(spaces.mask_parts[0].find(self.observation))
        return given[-1] if spaces.actions.mask_stack > 1 else given

    def reset(self) -> None:
        try:
            self._mask = self.instance.reset(seed=self._episodes).mask
        except EnvFault as fault:
            raise _refusal(fault, 0, self._advice(fault)) from fault.__cause__
        self._episodes, self._age, self.has_ended = self._episodes + 1, 0, False

    def step(self, allowed: np.ndarray | None = None) -> None:
        mask, random = self._mask if allowed is None else allowed, None if self._is_first_step else self._random
        self.instance.send(self.instance.spaces.actions.pick(mask, random))
        self._age, self._is_first_step = self._age + 1, False
        try:
            outcome = self.instance.receive()
        except EnvFault as fault:
            raise _refusal(fault, self._age) from fault.__cause__
        self._mask, self.has_ended = outcome.frame.mask, outcome.terminated or outcome.truncated

    def _advice(self, fault: EnvFault) -> str:
        """A mask that was found by its name may be something else."""
        actions = self.instance.spaces.actions
        return f" {masks.advice_on_source(actions)}" if actions.masked and "mask" in str(fault) else ""


def _refusal(fault: EnvFault, step: int, advice: str = "") -> InputError:
    return InputError(f"{fault.at(f'at step {step} of a trial episode')}{advice}")
