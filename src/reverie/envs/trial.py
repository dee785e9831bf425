"""Tries an environment before any long work, and settles how it is read."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from reverie.envs.checked import CheckedEnv, EnvFault, reset_result
from reverie.envs.config import EnvConfig
from reverie.envs.describe import describe_spaces
from reverie.errors import InputError
from reverie.spaces.observations import Spaces


def read_env(
    env: gymnasium.Env[Any, Any], config: EnvConfig, check: Callable[[Spaces], CheckedEnv], stored: Spaces | None = None
) -> Spaces:
    """`check` wraps `env` for a reading. `stored` is how a run read it before, which stands if it still fits."""
    spaces = describe_spaces(env, config)
    try:
        masked = reset_result(env, seed=0)[1].get("action_mask") is not None
        if masked and config.frame_skip > 1:
            raise InputError("env.frame_skip would repeat actions that the mask has forbidden. Set it to 1.")
        spaces = dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, masked=masked))
        copy = check(spaces)
        mask = copy.reset(seed=0).mask
        copy.send(0 if mask is None else int(np.argmax(mask)))
        copy.receive()
    except EnvFault as fault:
        step = 1 if str(fault).startswith("step") else 0
        raise InputError(str(fault.at(f"at step {step} of a trial episode"))) from fault.__cause__
    return spaces
