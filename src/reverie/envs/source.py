"""An environment that has been tried once, and hands out instances."""

import functools
import inspect
from typing import Any

import gymnasium

from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.hosted.atari import FRAMES_PER_STEP, AtariGame
from reverie.envs.hosted.checked import close_env
from reverie.envs.hosted.pool import EnvInstance
from reverie.envs.hosted.randomness import array_digests, world_seeded
from reverie.envs.hosted.rendering import RenderedEnv
from reverie.envs.hosted.worker import RemoteEnv
from reverie.envs.making import checked, make_checked, make_env
from reverie.envs.names.resolving import Factory, ResolvedEnv
from reverie.envs.native.adapter import AsGymnasium
from reverie.envs.native.pool import NativePool
from reverie.envs.native.standard import StandardEnv
from reverie.envs.tasks.classic import JAX_VERSIONS
from reverie.envs.trial import read_env
from reverie.envs.wrappers import frame_limit, unsaved_statistics
from reverie.errors import InputError, warn
from reverie.spaces.observations import Spaces


class EnvSource:
    """The instance that was tried is closed at once: it may remember the trial, and a simulator may allow only one."""

    def __init__(
        self,
        config: EnvConfig,
        resolved: ResolvedEnv,
        info_keys: tuple[str, ...],
        atari: AtariConfig,
        stored: Spaces | None = None,
    ) -> None:
        self.config, self.resolved, self._info_keys, self._atari = config, resolved, info_keys, atari
        self._open: list[EnvInstance | EnvSource] = []
        self._unwrapped_envs: list[Any] = []  # those of the open instances, without their wrappers
        env = make_env(config, resolved, atari)
        as_built = array_digests(env)
        try:
            if fault := unsaved_statistics(env):
                if stored is None:
                    raise InputError(fault)
                warn(fault)  # the stored policy needs the wrapper
            with world_seeded():
                self.spaces = read_env(env, config, lambda own: checked(env, config, resolved, own, info_keys), stored)
            # What no reset or step has changed is the environment's world, such as its map.
            self._world = dict(as_built.items() & array_digests(env).items())
        finally:
            if not _is_kept_by(resolved.factory, env):
                close_env(env)
        self.family, spec = resolved.family, resolved.spec
        frames = frame_limit(env)
        self.max_steps: int | None = config.max_steps or (frames and -(-frames // config.frame_skip))
        is_plain = not (config.kwargs or config.pixels or config.frame_skip > 1)
        self.has_jax_version = is_plain and ":" not in resolved.id and _has_jax_version(spec)
        self.is_light = self.has_jax_version or isinstance(env, AtariGame)  # many instances cost little
        self.native: NativePool | None = None
        if isinstance(env, AtariGame):
            self.max_steps = config.max_steps or -(-env.config.max_frames // FRAMES_PER_STEP)
        elif isinstance(env, AsGymnasium):
            is_own = type(env.native).__module__.startswith("reverie.")
            native = env.native if is_own else StandardEnv(env.native)
            self.max_steps, self.native = env.max_steps, NativePool(native, self.spaces, env.max_steps)
        elif spec and self.has_jax_version:
            self.native = NativePool(JAX_VERSIONS[spec.id](), self.spaces, self.max_steps)

    def instances(self, count: int) -> list[EnvInstance]:
        """New instances, which `close` closes."""
        make = functools.partial(make_checked, self.config, self.resolved, self._atari, self.spaces, self._info_keys)
        instances: list[EnvInstance] = []
        for _ in range(count):
            try:
                instances.append(RemoteEnv(make) if self.config.subprocess else make())
            except InputError as error:
                advice = "--eval.episodes 0 with one seed and one environment, or " if self._open else ""
                raise InputError(
                    f"{error} One instance was made without trouble. If the simulator allows no second, use "
                    f"{advice}--env.subprocess true."
                ) from error.__cause__
            self._keep(instances[-1])
            self._compare_worlds(getattr(instances[-1], "env", None))
        return instances

    def variant(self, config: EnvConfig) -> "EnvSource":
        self._open.append(variant := EnvSource(config, self.resolved, (), self._atari, self.spaces))
        variant._unwrapped_envs = self._unwrapped_envs
        return variant

    def rendered(self) -> RenderedEnv:
        env = make_env(self.config, self.resolved, self._atari, renders=True)
        self._keep(instance := checked(env, self.config, self.resolved, self.spaces, ()))
        return RenderedEnv(instance, self.config.frame_skip)

    def close(self) -> None:
        for instance in self._open:
            if isinstance(instance, RemoteEnv):
                instance.hang_up()  # so that they all use their time to close at once
        while self._open:
            self._open.pop().close()
        self._unwrapped_envs = []

    def _compare_worlds(self, env: Any) -> None:
        if names := [name for name, digest in array_digests(env).items() if self._world.get(name, digest) != digest]:
            self._world = {}
            warn(
                f"Each instance of the environment is built with another `{names[0]}`, so evaluation may not play "
                "the task that was trained on. Give the generator that draws it a fixed seed, or draw it in reset()."
            )

    def _keep(self, instance: EnvInstance) -> None:
        inner = _unwrapped(getattr(instance, "env", instance))
        if any(inner is other for other in self._unwrapped_envs):
            raise InputError(
                "The factory returned the same environment twice, but training and evaluation each need their own. "
                "Make a new one in every call, as lambda: MyEnv() does. If there can be only one, use "
                "--eval.episodes 0 with one seed and one environment."
            )
        self._unwrapped_envs.append(inner)
        self._open.append(instance)


def _unwrapped(env: Any) -> Any:
    return env.unwrapped if isinstance(env, gymnasium.Env) else env


def _is_kept_by(factory: Factory | None, env: Any) -> bool:
    """Whether the factory is like `lambda: env`, and could not make another after that one was closed."""
    if not inspect.isfunction(factory):
        return False
    try:
        variables = inspect.getclosurevars(factory)
    except ValueError:  # it names a variable that is not set
        return False
    values = (*variables.nonlocals.values(), *variables.globals.values())
    return any(_unwrapped(value) is _unwrapped(env) for value in values)


def _has_jax_version(spec: Any) -> bool:
    is_plain = spec is not None and not (spec.kwargs or spec.additional_wrappers)
    return is_plain and spec.id in JAX_VERSIONS and str(spec.entry_point).startswith("gymnasium.")
