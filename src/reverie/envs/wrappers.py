"""What the wrappers around an environment say about it."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector

from reverie.envs.native.adapter import AsGymnasium


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def frame_limit(env: Any) -> int | None:
    """The most steps that an episode can have, where the wrappers make that certain."""
    for layer in layers(env):
        # A user's own `step` may go on after the end of what it wraps.
        if not str(getattr(layer.step, "__module__", "")).startswith(("gymnasium.", "reverie.")):
            return None
        if isinstance(layer, TimeLimit):
            return layer._max_episode_steps  # `spec` has it only for a registered environment
    if isinstance(layer, SyncVectorEnv):
        limits = [frame_limit(member) or 0 for member in layer.envs]
        return max(limits) if all(limits) else None
    if isinstance(layer, CartPoleVectorEnv):
        return layer.max_episode_steps
    return layer.max_steps if isinstance(layer, AsGymnasium) else None


def unsaved_statistics(env: Any) -> str:
    """What is wrong with a wrapper that keeps running statistics; empty if there is none."""
    for layer in layers(env):
        if isinstance(layer, NormalizeObservation | vector.NormalizeObservation) and layer.update_running_mean:
            return (
                "The environment is wrapped in NormalizeObservation, whose running statistics are not saved, so an "
                "evaluated or loaded policy would see other numbers than it was trained on. Leave the wrapper out: "
                "reverie normalises observations itself, and saves that with the policy."
            )
        if isinstance(layer, NormalizeReward | vector.NormalizeReward) and layer.update_running_mean:
            return (
                "The environment is wrapped in NormalizeReward, whose running statistics are not saved, so no two "
                "returns would be on one scale. Leave the wrapper out: agent.rewards scales what is learned, and "
                "keeps the returns as they are."
            )
    return ""
