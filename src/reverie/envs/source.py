"""An environment that has been tried once, and hands out copies."""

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
from reverie.envs.native.adapter import AsGymnasium
from reverie.envs.native.env import NativePool, WithStandardKeys
from reverie.envs.resolving import Factory, ResolvedEnv, resolve_env
from reverie.envs.tasks.classic import TWINS
from reverie.envs.trial import read_env
from reverie.envs.wrappers import frame_limit, unsaved_statistics
from reverie.errors import InputError, warn
from reverie.spaces.observations import Spaces


class EnvSource:
    """The instance that was tried is closed at once: it may remember the trial, and a simulator may allow only one."""

    def __init__(
        self,
        config: EnvConfig,
        given: ResolvedEnv | Factory | None = None,
        info_keys: tuple[str, ...] = (),
        atari: AtariConfig | None = None,
        stored: Spaces | None = None,
    ) -> None:
        """Without `given`, the environment that `config` names."""
        resolved = given if isinstance(given, ResolvedEnv) else resolve_env(given or config.id, config.search_path)
        self.config, self.resolved, self._info_keys, self._atari = config, resolved, info_keys, atari or AtariConfig()
        self._open: list[EnvInstance | EnvSource] = []
        self._instances: list[Any] = []  # those of the open copies, without their wrappers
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
        # Settings tuned for an id suit neither a user's namesake nor its pictures.
        self.tuning_id = spec.id + " pixels" * config.pixels if spec and resolved.is_stock else ""
        frames = frame_limit(env)
        self.max_steps: int | None = config.max_steps or (frames and -(-frames // config.frame_skip))
        is_plain = not (config.kwargs or config.pixels or config.frame_skip > 1)
        self.has_twin = is_plain and ":" not in resolved.id and _is_twin(spec)
        self.is_light = self.has_twin or isinstance(env, AtariGame)  # many copies cost little
        self.native: NativePool | None = None
        if isinstance(env, AtariGame):
            self.max_steps = config.max_steps or -(-env.config.max_frames // FRAMES_PER_STEP)
        elif isinstance(env, AsGymnasium):
            is_own = type(env.native).__module__.startswith("reverie.")
            native = env.native if is_own else WithStandardKeys(env.native)
            self.max_steps, self.native = env.max_steps, NativePool(native, self.spaces, env.max_steps)
        elif spec and self.has_twin:
            self.native = NativePool(TWINS[spec.id](), self.spaces, self.max_steps)

    def copies(self, count: int) -> list[EnvInstance]:
        """New instances, which `close` closes."""
        make = functools.partial(make_checked, self.config, self.resolved, self._atari, self.spaces, self._info_keys)
        copies: list[EnvInstance] = []
        for _ in range(count):
            try:
                copies.append(RemoteEnv(make) if self.config.subprocess else make())
            except InputError as error:
                advice = "--eval.episodes 0 with one seed and one environment, or " if self._open else ""
                raise InputError(
                    f"{error} One copy was made without trouble. If the simulator allows no second, use "
                    f"{advice}--env.subprocess true."
                ) from error.__cause__
            self._keep(copies[-1])
            self._compare_worlds(getattr(copies[-1], "env", None))
        return copies

    def variant(self, config: EnvConfig) -> "EnvSource":
        self._open.append(variant := EnvSource(config, self.resolved, (), self._atari, self.spaces))
        variant._instances = self._instances
        return variant

    def rendered(self) -> RenderedEnv:
        env = make_env(self.config, self.resolved, self._atari, renders=True)
        self._keep(copy := checked(env, self.config, self.resolved, self.spaces, ()))
        return RenderedEnv(copy, self.config.frame_skip)

    def close(self) -> None:
        for copy in self._open:
            if isinstance(copy, RemoteEnv):
                copy.hang_up()  # so that they all use their time to close at once
        while self._open:
            self._open.pop().close()
        self._instances = []

    def _compare_worlds(self, env: Any) -> None:
        if names := [name for name, digest in array_digests(env).items() if self._world.get(name, digest) != digest]:
            self._world = {}
            warn(
                f"Each instance of the environment is built with another `{names[0]}`, so evaluation may not play "
                "the task that was trained on. Give the generator that draws it a fixed seed, or draw it in reset()."
            )

    def _keep(self, copy: EnvInstance) -> None:
        instance = _unwrapped(getattr(copy, "env", copy))
        if any(instance is other for other in self._instances):
            raise InputError(
                "The factory returned the same environment twice, but training and evaluation each need their own. "
                "Make a new one in every call, as lambda: MyEnv() does. If there can be only one, use "
                "--eval.episodes 0 with one seed and one environment."
            )
        self._instances.append(instance)
        self._open.append(copy)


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


def _is_twin(spec: Any) -> bool:
    is_plain = spec is not None and not (spec.kwargs or spec.additional_wrappers)
    return is_plain and spec.id in TWINS and str(spec.entry_point).startswith("gymnasium.")
