"""What a vector environment can do, from its classes and its metadata."""

from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation

from reverie.envs.config import EnvConfig
from reverie.errors import InputError, warn

DECLARE_MODE = 'Set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it follows'


def vector_layers(env: VectorEnv) -> Iterator[VectorEnv]:
    """From the outermost wrapper to the environment itself."""
    while isinstance(env, VectorWrapper):
        yield env
        env = env.env
    yield env


def declared_mode(env: VectorEnv) -> AutoresetMode | None:
    # Instances of one class may share their metadata, and then it tells the mode of the newest.
    inner = env.unwrapped
    own = getattr(inner, "autoreset_mode", None) if env.metadata is inner.metadata else None
    mode = own or env.metadata.get("autoreset_mode")
    try:
        return None if mode is None else AutoresetMode(mode)
    except ValueError:
        raise InputError(f"The vector environment's autoreset mode {mode!r} is unknown. {DECLARE_MODE}.") from None


def holds_single_envs(env: VectorEnv) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def seeds_members(env: VectorEnv) -> bool:
    """Whether `reset` is known to restart the members in `reset_mask` alone, each with a seed of its own."""
    return holds_single_envs(env) and all(
        str(type(layer).reset.__module__).startswith("gymnasium.") and not isinstance(layer, NormalizeObservation)
        for layer in vector_layers(env)
    )


def method_for_all(env: VectorEnv, name: str) -> Any:
    """A function that gives each member's result of the method `name`; None if there is no way to ask."""
    for layer in vector_layers(env):
        if callable(method := getattr(layer, name, None)):
            return method
    call = next((layer.call for layer in vector_layers(env) if hasattr(layer, "call")), None)
    return call and (lambda: call(name))


def check_vector_env(env: VectorEnv, config: EnvConfig) -> None:
    """Refuses what cannot work in a batch."""
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, name):
            raise InputError(f"The vector environment has no {name}. Set it in __init__, as Gymnasium asks.")
    if config.subprocess:
        raise InputError(
            "env.subprocess gives each single environment a process, and this is a vector environment. "
            "Leave it out; AsyncVectorEnv has processes of its own."
        )
    if config.frame_skip > 1:
        raise InputError(
            "env.frame_skip cannot repeat actions in a vector environment, whose episodes end at different steps. "
            "Repeat them inside each member, or let the factory make a single environment."
        )
    if config.pixels:
        raise InputError(
            "env.pixels needs a single environment, and this is a vector environment. Let the factory make a single "
            "one, or wrap each member in gymnasium.wrappers.AddRenderObservation."
        )
    inner, mode = env.unwrapped, declared_mode(env)
    if mode is None:
        warn(f"The vector environment declares no autoreset mode, so NEXT_STEP is assumed. {DECLARE_MODE}.")
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and mode is AutoresetMode.NEXT_STEP:
        raise InputError(
            "With shared_memory=False, AsyncVectorEnv in NEXT_STEP mode ignores the first action after a reset() that "
            "follows an episode's end. Give it autoreset_mode=gymnasium.vector.AutoresetMode.DISABLED."
        )
