"""Makes an environment from an id, `module:id`, `file.py:factory` or a Python factory."""

import dataclasses
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from reverie import plugins
from reverie.envs import registration
from reverie.envs.atari import AtariCopy, AtariGame
from reverie.envs.checked import CheckedEnv
from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.games import atari_spec, game_factory, game_family
from reverie.envs.pixels import PixelEnv
from reverie.envs.repeating import Repeating
from reverie.errors import InputError, ReverieError, describe, missing_extra, nearest
from reverie.spaces.observations import Spaces

Factory = Callable[..., Any]

registration.register()


def with_identity(config: EnvConfig, env: str | Factory) -> EnvConfig:
    """`config` with the id, and search path, by which another process can import `env`, if one can."""
    if isinstance(env, str):
        if spec := atari_spec(env):
            return dataclasses.replace(config, id=spec.id)
        module = "" if plugins.names_file(env) else env.rpartition(":")[0]
        reference = plugins.anchored(env)
    elif callable(env):
        module, name = getattr(env, "__module__", ""), getattr(env, "__qualname__", "")
        loaded = sys.modules.get(module)
        # Importing a script again would run it again.
        if module == "__main__" or getattr(loaded, name, None) is not env or not getattr(loaded, "__file__", None):
            return dataclasses.replace(config, id="")
        path = Path(str(getattr(loaded, "__file__", ""))).resolve()
        if path.suffix == ".py" and not _is_named_after(module, path):
            return dataclasses.replace(config, id=f"{path}:{name}")
        reference = f"{module}:{name}"
    else:
        raise InputError(
            f"The environment is given as a {type(env).__name__}, but several copies may be needed. "
            "Pass an id, or a function that makes one, such as lambda: MyEnv()."
        )
    if not module:
        return dataclasses.replace(config, id=reference)
    file = getattr(plugins.import_module(module, config.search_path), "__file__", None)
    if file is None or "site-packages" in Path(file).parts:
        return dataclasses.replace(config, id=reference)
    root = Path(file).resolve().parents[module.count(".") + (Path(file).stem == "__init__")]
    return dataclasses.replace(config, id=reference, search_path=str(root))


def make_env(
    config: EnvConfig, factory: Factory | None, atari: AtariConfig | None = None, renders: bool = False
) -> gymnasium.Env[Any, Any]:
    if not (renders or config.pixels):
        return _make(config, factory, atari)
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame would look for a sound card and a screen
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")) and sys.platform == "linux":
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        env = _make(dataclasses.replace(config, kwargs=config.kwargs | {"render_mode": "rgb_array"}), factory, atari)
    except InputError as error:
        if not isinstance(error.__cause__, TypeError):
            raise
        env = _make(config, factory, atari)  # it may render without being asked
    if config.pixels and isinstance(env, AtariGame):
        raise InputError("An Atari game is shown as pixels anyway. Leave env.pixels out, and use atari.size.")
    return PixelEnv(env, config) if config.pixels else env


def _make(config: EnvConfig, factory: Factory | None, atari: AtariConfig | None) -> gymnasium.Env[Any, Any]:
    try:
        env = (factory or game_factory(config.id, atari or AtariConfig()) or _find_factory(config))(**config.kwargs)
    except ReverieError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise missing_extra(config.id, "box2d") from error
        raise InputError(f"The environment needs a missing package ({describe(error)}). Install it.") from error
    except Exception as error:
        advice = (
            "Check env.kwargs."
            if config.kwargs
            else "Give it arguments with env.kwargs, or fix its constructor or factory."
        )
        raise InputError(f"Could not make the environment {config.id} ({describe(error)}). {advice}") from error
    env = _as_gymnasium(env, config)
    if config.frame_skip > 1 and isinstance(env, AtariGame):
        raise InputError("A step of an Atari game is four frames already. Leave env.frame_skip out.")
    return Repeating(env, config.frame_skip) if config.frame_skip > 1 else env


def checked(env: gymnasium.Env[Any, Any], config: EnvConfig, spaces: Spaces, info_keys: tuple[str, ...]) -> CheckedEnv:
    return (AtariCopy if isinstance(env, AtariGame) else CheckedEnv)(env, spaces, config.max_steps, info_keys)


def make_checked(
    config: EnvConfig, factory: Factory | None, atari: AtariConfig, spaces: Spaces, info_keys: tuple[str, ...]
) -> CheckedEnv:
    return checked(make_env(config, factory, atari), config, spaces, info_keys)


def is_registered_by_hand(config: EnvConfig) -> bool:
    """Whether only this process knows the id, because the program called `gymnasium.register`."""
    spec = None if game_family(config.id) else registration.registered(config.id)
    return spec is not None and not str(spec.entry_point).startswith(("gymnasium.", "minigrid.", "reverie."))


def portable_factory(config: EnvConfig, factory: Factory | None) -> Factory | None:
    """What a subprocess must be sent to make the environment; None if the id is enough."""
    if is_registered_by_hand(config):
        return _find_factory(config)
    return None if config.id else factory


def _is_named_after(module: str, path: Path) -> bool:
    """False for a module that was loaded from its file under a name that `import` would not find."""
    names, parts = module.split("."), (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    return list(parts[-len(names) :]) == names


def _find_factory(config: EnvConfig) -> Factory:
    source, _, name = config.id.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"{name} is a file. Add the name of its class or factory, as in {name}:make_env.")
    if source:
        found = getattr(plugins.import_source(source, config.search_path), name, None)
        if callable(found):
            return found  # type: ignore[no-any-return]
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        if importlib.util.find_spec("minigrid") is None:
            raise missing_extra(name, "minigrid")
        plugins.import_module("minigrid")
    spec = registration.registered(name)
    if spec is None and source and name.isidentifier():
        return plugins.load(config.id)  # type: ignore[no-any-return]  # its error offers the nearest name
    if spec is None:
        raise InputError(
            f"There is no environment '{name}'.{nearest(name, gymnasium.registry)} `reverie envs` lists them; "
            "give your own as module:id or path/to/file.py:factory."
        )
    limit: dict[str, Any] = {}
    if config.max_steps:
        # Gymnasium's wrapper would hide that one of reverie's own is native.
        limit["max_steps" if str(spec.entry_point).startswith("reverie.") else "max_episode_steps"] = config.max_frames
    # Every call is checked anyway, with messages that name the step.
    return lambda **kwargs: gymnasium.make(spec, **{"disable_env_checker": True, **limit, **kwargs})


def _as_gymnasium(env: Any, config: EnvConfig) -> gymnasium.Env[Any, Any]:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError("The factory made a vector environment. Make a single one, and set env.num_envs.")
    if not isinstance(env, gymnasium.Env):
        # Imported late, so that a subprocess with an ordinary environment never loads JAX.
        from reverie.envs.adapter import AsGymnasium
        from reverie.envs.native import NativeEnv

        if isinstance(env, NativeEnv):
            return AsGymnasium(env, config.max_frames)
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise InputError(f"The factory returned {env!r:.60}. Return a gymnasium.Env or a reverie.NativeEnv.")
    return env  # type: ignore[no-any-return]
