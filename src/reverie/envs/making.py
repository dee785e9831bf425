"""Makes one instance of a resolved environment."""

import dataclasses
import os
import sys
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.hosted.atari import AtariGame, CheckedAtari
from reverie.envs.hosted.checked import ENV_ERRORS, CheckedEnv, close_env
from reverie.envs.hosted.pixels import PixelEnv
from reverie.envs.hosted.randomness import SeededEnv, note_derived_generators, world_seeded
from reverie.envs.hosted.repeating import Repeating
from reverie.envs.names.resolving import ResolvedEnv
from reverie.envs.vector.traits import check_vector_env
from reverie.errors import InputError, ReverieError, describe, missing_extra
from reverie.spaces.observations import Spaces


def make_env(config: EnvConfig, resolved: ResolvedEnv, atari: AtariConfig, renders: bool = False) -> Any:
    """A single Gymnasium environment, or a vector environment if the factory makes one."""
    if not (renders or config.pixels):
        return _make(config, resolved, atari)
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame would look for a sound card and a screen
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")) and sys.platform == "linux":
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        env = _make(dataclasses.replace(config, kwargs=config.kwargs | {"render_mode": "rgb_array"}), resolved, atari)
    except InputError as error:
        if not isinstance(error.__cause__, TypeError):
            raise
        env = _make(config, resolved, atari)  # it may render without being asked
    if config.pixels and isinstance(env, AtariGame):
        raise InputError("An Atari game is shown as pixels anyway. Leave env.pixels out, and use atari.size.")
    return PixelEnv(env, config) if config.pixels else env


def _make(config: EnvConfig, resolved: ResolvedEnv, atari: AtariConfig) -> Any:
    try:
        with world_seeded():
            env = _from_gymnax(_construct(config, resolved, atari), config)
            note_derived_generators(env)
    except ReverieError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if resolved.spec and str(resolved.spec.entry_point).startswith("gymnasium.envs.box2d"):
            raise missing_extra(resolved.name, "box2d") from error
        raise InputError(f"The environment needs a missing package ({describe(error)}). Install it.") from error
    except ENV_ERRORS as error:
        advice = (
            "Check env.kwargs."
            if config.kwargs
            else "Give it arguments with env.kwargs, or fix its constructor or factory."
        )
        raise InputError(
            f"Could not make the environment {resolved.id or resolved.name} ({describe(error)}). {advice}"
        ) from error
    if isinstance(env, VectorEnv):
        try:
            check_vector_env(env, config)
        except InputError:
            close_env(env)
            raise
        return env
    env = _as_gymnasium(env, config)
    if config.frame_skip > 1 and isinstance(env, AtariGame):
        raise InputError("A step of an Atari game is four frames already. Leave env.frame_skip out.")
    return Repeating(env, config.frame_skip) if config.frame_skip > 1 else env


def checked(
    env: gymnasium.Env[Any, Any], config: EnvConfig, resolved: ResolvedEnv, spaces: Spaces, info_keys: tuple[str, ...]
) -> CheckedEnv:
    kind = CheckedAtari if isinstance(env, AtariGame) else CheckedEnv if resolved.is_stock else SeededEnv
    return kind(env, spaces, config.max_steps, info_keys)


def make_checked(
    config: EnvConfig, resolved: ResolvedEnv, atari: AtariConfig, spaces: Spaces, info_keys: tuple[str, ...]
) -> CheckedEnv:
    return checked(make_env(config, resolved, atari), config, resolved, spaces, info_keys)


def _construct(config: EnvConfig, resolved: ResolvedEnv, atari: AtariConfig) -> Any:
    if resolved.factory is not None:
        return resolved.factory(**config.kwargs)
    spec = resolved.spec
    assert spec is not None
    if resolved.family == "atari":
        return AtariGame(spec, atari, **config.kwargs)
    limit: dict[str, Any] = {}
    if config.max_steps:
        # Gymnasium's wrapper would hide that one of reverie's own is native.
        limit["max_steps" if str(spec.entry_point).startswith("reverie.") else "max_episode_steps"] = config.max_frames
    # Every call is checked anyway, with messages that name the step.
    return gymnasium.make(spec, **{"disable_env_checker": True, **limit, **config.kwargs})


def _from_gymnax(made: Any, config: EnvConfig) -> Any:
    """Anything else stays as it is. gymnax's spaces are methods, and so are PettingZoo's."""
    env, *params = made if isinstance(made, tuple) and len(made) == 2 else (made,)
    has_methods = all(callable(getattr(env, name, None)) for name in ("observation_space", "action_space", "step"))
    if not (has_methods and (params or hasattr(env, "default_params"))):
        return made
    from reverie.envs.native.gymnax import FromGymnax  # JAX is slow to import

    return FromGymnax(made, config.max_frames)


def _as_gymnasium(env: Any, config: EnvConfig) -> gymnasium.Env[Any, Any]:
    if not isinstance(env, gymnasium.Env):
        # Imported late, so that a subprocess with an ordinary environment never loads JAX.
        from reverie.envs.native.adapter import AsGymnasium
        from reverie.envs.native.env import NativeEnv

        if isinstance(env, NativeEnv):
            return AsGymnasium(env, config.max_frames)
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise InputError(f"The factory returned {env!r:.60}. Return a gymnasium.Env or a reverie.NativeEnv.")
    return env  # type: ignore[no-any-return]
